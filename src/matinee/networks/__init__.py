"""Networks and the distributions that they give. All take any leading batch axes."""
