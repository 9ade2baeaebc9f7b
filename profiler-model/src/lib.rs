//! What agent and server agree on: profiles, labels, selectors, the upload format and the file formats.
//!
//! Nothing here does I/O, and nothing recurses over a stack, so depth costs no call stack.
//!
//! ```
//! use profiler_model::{FlameGraph, Format, FrameKind, Labels, Profile, ProfileType, TimeRange, TypeSelection};
//!
//! let mut profile = Profile::new();
//! let frames = [profile.frame("main", FrameKind::Native), profile.frame("vfs_read", FrameKind::Kernel)];
//! let stack = profile.stack(frames);
//! let series = profile.series(ProfileType::OnCpu, Labels::from_iter([("task", "reader")]));
//! profile.add(series, stack, 250);
//!
//! let graph = FlameGraph::new(&profile, &TypeSelection::OnCpu, &["task".to_owned()]);
//! let folded = graph.render(Format::Folded, "reader", TimeRange::default());
//! assert_eq!(folded, b"task=reader;main;vfs_read_[k] 250\n");
//! ```

pub mod batch;
mod builds;
mod conventions;
mod coverage;
mod deletion;
mod diff;
mod flame_graph;
mod flat_profile;
pub mod fleet;
pub mod format;
mod frame;
pub mod import;
mod job_fact;
pub mod labels;
mod layout;
pub mod memory;
pub mod names;
mod paged;
mod place;
mod profile;
mod profile_type;
mod reshaping;
pub mod selector;
mod stack_table;
mod time;
mod top;
mod type_id;
pub mod waits;

pub use batch::{Batch, BatchLimits, CaptureMark, DecodeError};
pub use builds::{Build, SeveralBuilds};
pub use coverage::{Coverage, CoverageFields};
pub use deletion::Deletion;
pub use diff::{Amount, Diff, DiffNode};
pub use flame_graph::{FlameGraph, Node};
pub use flat_profile::FlatProfile;
pub use format::Format;
pub use frame::{Frame, FrameKind, FrameView};
pub use job_fact::JobFact;
pub use labels::Labels;
pub use place::{Detail, Place};
pub use profile::{FrameId, Profile, Sample, Series, SeriesId, StackId};
pub use profile_type::{ProfileType, TypeSelection, UnknownType};
pub use reshaping::{FramePattern, Reshaping};
pub use selector::Selector;
pub use stack_table::{Groups, StackTable, StackTree};
pub use time::{DurationError, TimeRange, parse_duration};
pub use type_id::{MalformedTypeId, TypeId};
pub use waits::DeadlockLink;
