//! What the stages tell each other. These types do no I/O.

mod inquiry;
mod lock;
mod names;
mod parts;
mod process;
mod stack;
mod task;
mod wait;

pub use self::inquiry::{Answer, Inquiry, OpenWait, Question, Round};
pub use self::lock::{AwaitedLock, Owner};
pub use self::names::{KernelFunction, Names};
pub use self::parts::Parts;
pub use self::process::{JobReport, ProcessFacts, Processes, RuntimeFacts};
pub use self::stack::{FrameName, FrameNames, Stack, Stacks};
pub use self::task::{StackReader, Task, Verdict};
pub use self::wait::WaitReason;
