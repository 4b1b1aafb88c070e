"""Makes an interface drop a share of the frames that it sends, or receives."""

from typing import Literal

_PARTS_PER_MILLION = 10**6

NFT = ("nft", "-f", "-")


def loss_rules(interface: str, share: float, way: Literal["egress", "ingress"] = "egress") -> str:
    """Return the input for `NFT`. A share of 0 removes the rules.

    A switch's rules must act on the way out, since it sees what arrives before netfilter does.
    """
    table = f"netdev {'loss' if way == 'egress' else 'inbound_loss'}_{interface}"
    rules = f"add table {table}\ndelete table {table}\n"
    if parts := round(share * _PARTS_PER_MILLION):
        some = f"numgen random mod {_PARTS_PER_MILLION} < {parts}" * (parts < _PARTS_PER_MILLION)
        hook = f'type filter hook {way} device "{interface}" priority 0;'
        rules += f"table {table} {{\nchain out {{\n{hook}\n{some} drop\n}}\n}}\n"
    return rules
