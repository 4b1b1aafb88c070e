"""The fabric file's section `bgp`: sessions from the border leaves to outside routers."""

import re
from pathlib import PurePosixPath
from typing import Annotated, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    IPvAnyAddress,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from treadle_controller.fabric.values import (
    Address,
    Ip,
    IpPrefix,
    Ipv6,
    Name,
    Network,
    one_or_more,
    parse_prefix,
)
from treadle_core.documents import Section
from treadle_core.units import DurationNs

BGP_PORT = 179
FIRST_CLIENT_PORT = 32768
"""A border passes on only the sessions that the controller opens from this port or a higher one."""

MAX_NEIGHBOURS = 64
_MAX_RULES = 1024
_AS_TRANS = 23456
_SECOND_NS = 10**9


class PrefixRule(NamedTuple):
    """A line of a prefix list. It matches what lies within `prefix` and has one of `lengths`."""

    permits: bool
    prefix: Network
    lengths: range

    def __str__(self) -> str:
        low, high = self.lengths[0], self.lengths[-1]
        bounds = f" ge {low}" * (low > self.prefix.prefixlen)
        bounds += f" le {high}" * (high > self.prefix.prefixlen)
        return f"{'' if self.permits else 'deny '}{self.prefix}{bounds}"


def parse_rule(text: object) -> PrefixRule:
    """Read `[deny] PREFIX [ge N] [le N]`. With neither bound, only that very prefix matches."""
    pattern = r"(?:(permit|deny) )?(\S+)(?: ge (\d{1,3}))?(?: le (\d{1,3}))?"
    if not (found := re.fullmatch(pattern, " ".join(str(text).split()))):
        raise ValueError(f"{text!r} is not a rule, such as 10.8.0.0/16 le 24 or deny ::/0")
    action, written, least, most = found.groups()
    prefix = parse_prefix(written)
    low = int(least or prefix.prefixlen)
    high = int(most or (prefix.max_prefixlen if least else low))
    if not prefix.prefixlen <= low <= high <= prefix.max_prefixlen:
        raise ValueError(
            f"{text!r} matches nothing: `ge` and `le` go from {prefix.prefixlen} up to "
            f"{prefix.max_prefixlen}, in that order"
        )
    return PrefixRule(action != "deny", prefix, range(low, high + 1))


def _asn(number: int) -> int:
    if not 0 < number < 2**32 - 1 or number in (_AS_TRANS, 0xFFFF):
        raise ValueError(f"{number} is not an AS number that may be used: try one such as 65000")
    return number


def _seconds_between(low: int, high: int) -> AfterValidator:
    def check(duration_ns: int) -> int:
        if duration_ns % _SECOND_NS or not low <= duration_ns // _SECOND_NS <= high:
            raise ValueError(f"BGP takes whole seconds here, from {low} s to {high} s")
        return duration_ns

    return AfterValidator(check)


def _absolute(path: str) -> str:
    if not PurePosixPath(path).is_absolute() or not path.isprintable():
        raise ValueError("the controller reads this file on its own machine: give its whole path")
    return path


def _not_dotted(value: object) -> object:
    """YAML reads 1.10 as 1.1, so the dotted form cannot be converted."""
    if isinstance(value, float | str) and "." in str(value):
        raise ValueError("write an AS number with no dot: for A.B, that is 65536 times A, plus B")
    return value


_Asn = Annotated[int, BeforeValidator(_not_dotted), AfterValidator(_asn)]
_Rules = Annotated[
    tuple[Annotated[PrefixRule, PlainValidator(parse_rule), PlainSerializer(str)], ...],
    BeforeValidator(one_or_more),
    Field(max_length=_MAX_RULES),
]


class Multihop(Section):
    """A session over the management network. `controller` has an address for each replica."""

    router: IPvAnyAddress
    controller: Annotated[
        tuple[IPvAnyAddress, ...], BeforeValidator(one_or_more), Field(min_length=1, max_length=16)
    ]

    @model_validator(mode="after")
    def _can_connect(self) -> Self:
        ends = self.router, *self.controller
        if len({each.version for each in ends}) > 1 or len(set(ends)) < len(ends):
            raise ValueError("`router` and `controller` need different addresses of one IP version")
        if any(e.is_multicast or e.is_unspecified or "%" in str(e) for e in ends):
            raise ValueError("a session needs plain unicast addresses")
        return self

    @property
    def ends(self) -> tuple[Address, Address]:
        """The first controller's address, and the router's."""
        return self.controller[0], self.router


class Neighbour(Section):
    """BGP with one router."""

    asn: _Asn
    ip: Ip | None = None
    """The border's own address on the router's link, as is `ipv6`. Each turns its family on."""
    ipv6: Ipv6 | None = None
    accept: _Rules | None = None
    """The first rule that matches applies, and no match denies, as in `announce`."""
    announce: _Rules | None = None
    aggregates: Annotated[
        tuple[IpPrefix, ...], BeforeValidator(one_or_more), Field(max_length=_MAX_RULES)
    ] = ()
    """Each is announced in place of the fabric's prefixes within it."""
    max_prefixes: Annotated[int, Field(ge=1, le=65536)] = 20_000
    """For each IP version."""
    hold_time: Annotated[DurationNs, _seconds_between(3, 3600)] = 30 * _SECOND_NS
    restart_time: Annotated[DurationNs, _seconds_between(1, 4095)] = 120 * _SECOND_NS
    """How long each side keeps the other's routes while it waits for it to restart."""
    password_file: Annotated[str, AfterValidator(_absolute)] | None = None
    multihop: Multihop | None = None

    @model_validator(mode="after")
    def _has_an_address(self) -> Self:
        if not self.addresses:
            raise ValueError("give the border's own address on this link as `ip`, `ipv6` or both")
        return self

    @property
    def addresses(self) -> dict[int, Address]:
        """The border's addresses, by IP version."""
        return {each.version: each for each in (self.ip, self.ipv6) if each}


class BgpSpec(Section):
    """The fabric's autonomous system (AS), and its neighbours by the names of their routers."""

    asn: _Asn
    neighbours: Annotated[dict[Name, Neighbour], Field(max_length=MAX_NEIGHBOURS)]
