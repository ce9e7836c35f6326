"""`matinee tune`. Its first page of help imports no JAX, so the work is in `tuning.py`."""

from collections.abc import Sequence

from matinee.cli.train import algorithm_first, list_algorithms


def main(args: Sequence[str]) -> None:
    if not (named := algorithm_first("tune", args)):
        print(
            "usage: matinee tune ALGORITHM ENV [flags]\n       matinee tune --config FILE [flags]\n\n"
            "Search for better settings, and write them to a file for matinee train --config. "
            f"ALGORITHM is one of:\n\n{list_algorithms()}\n\nFor the flags: matinee tune ALGORITHM --help"
        )
        return
    from matinee.cli.tuning import tune

    tune(*named)
