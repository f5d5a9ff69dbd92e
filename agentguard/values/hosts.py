"""Host names and addresses, for the service and the console."""

from ipaddress import IPv4Address, IPv6Address, ip_address


def address_of(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    if (address := address_of(host)) is None:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
