//! What agent and server have in common as programs: access tokens, certificates, the client of the server, some
//! flags, and metrics that take no lock.

pub mod client;
pub mod flags;
pub mod metrics;
pub mod pem;
pub mod token;
