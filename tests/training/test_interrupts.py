import signal

import pytest

from matinee.interrupts import Shield


def test_ctrl_c_waits_for_the_shielded_block_and_no_longer():
    shield, reached, before = Shield(), [], signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt), shield.watching():
        with shield:
            signal.raise_signal(signal.SIGINT)
            reached.append("end of block")
        reached.append("after block")
    assert reached == ["end of block"]
    assert signal.getsignal(signal.SIGINT) is before
