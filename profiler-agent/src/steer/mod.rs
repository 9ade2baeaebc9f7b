//! Decides what the kernel samples, how often and how deep, and where windows end.

mod budget;
mod calendar;
mod capture;
mod governor;
mod policy;
mod schedule;
mod scope;
mod steering;
mod watch;

pub use self::calendar::Calendar;
pub use self::capture::{Board, Candidate, Captures};
pub use self::policy::{Limits, Policy};
pub use self::schedule::{Boundary, Schedule};
pub use self::scope::{Membership, Scope};
pub use self::steering::Steering;
pub use self::watch::{Watch, Watches};
