//! The other end of the socket that a thread waits on.

use core::fmt;
use core::net::{IpAddr, Ipv6Addr, SocketAddr};

use bytemuck::{Pod, Zeroable};

/// Zeros stand for none.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Peer {
    /// The remote address of an outgoing connection, as IPv6. Any other socket has zeros.
    pub address: [u8; 16],
    /// The remote port of an outgoing connection, or else the local one, in the network's byte order.
    pub port: [u8; 2],
    /// Zeros.
    pub padding: [u8; 6],
}

impl Peer {
    /// It, unless it stands for none.
    pub fn known(self) -> Option<Self> {
        (self.port != [0; 2]).then_some(self)
    }
}

/// `10.0.3.7:5432`, `[fd00::7]:5432` or `:8080`.
impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (address, port) = (Ipv6Addr::from(self.address), u16::from_be_bytes(self.port));
        if address.is_unspecified() {
            write!(f, ":{port}")
        } else {
            SocketAddr::new(IpAddr::V6(address).to_canonical(), port).fmt(f)
        }
    }
}
