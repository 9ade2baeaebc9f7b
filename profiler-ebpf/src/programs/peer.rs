//! Reads the other end of a socket from the kernel's own structs, and nothing that passes through it.

use profiler_common::layout::ABSENT;
use profiler_common::peer::Peer;

use super::kernel::{field, offset, read_into};

const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const SOCK_DGRAM: u16 = 2;
const TCP_LISTEN: u8 = 10;

/// `file` is a socket's, or zero.
#[inline(never)]
pub fn read(file: u64, peer: &mut Peer) {
    *peer = Peer::default();
    if file == 0 {
        return;
    }
    let sock: u64 = field(field(file, offset!(file_private)), offset!(socket_sk));
    let family: u16 = field(sock, offset!(sock_family));
    if family != AF_INET && (family != AF_INET6 || offset!(sock_v6_daddr) == ABSENT) {
        return;
    }
    let remote_port: [u8; 2] = field(sock, offset!(sock_dport));
    // An accepted socket is a copy of its listener, with that one's backlog.
    let is_serving = field::<u32>(sock, offset!(sock_max_ack_backlog)) != 0
        || field::<u8>(sock, offset!(sock_state)) == TCP_LISTEN
        || (remote_port == [0; 2] && field::<u16>(sock, offset!(sock_type)) == SOCK_DGRAM);
    if is_serving {
        peer.port = field(sock, offset!(inet_sport));
        return;
    }
    peer.port = remote_port;
    if family == AF_INET6 {
        return read_into(&mut peer.address, sock + u64::from(offset!(sock_v6_daddr)));
    }
    peer.address[10..12].fill(0xff);
    peer.address[12..].copy_from_slice(&field::<[u8; 4]>(sock, offset!(sock_daddr)));
}
