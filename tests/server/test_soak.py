"""A moment of `make soak`."""

from support.soak import soak


def test_a_crowd_of_unruly_clients_gets_solo_replies(tmp_path):
    done = soak(2, 20, tmp_path)
    assert done["finish"] > 0 and done["hang_up"] > 0
