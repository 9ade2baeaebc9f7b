//! One entry of a call stack.

use std::fmt;

use indexmap::Equivalent;

use crate::{Detail, Place};

/// Where a frame's code comes from. The numbers are part of the upload and storage formats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum FrameKind {
    /// Machine code in user space.
    Native = 0,
    /// The kernel.
    Kernel = 1,
    /// A method on the JVM.
    Java = 2,
    /// A Python function.
    Python = 3,
    /// No code: a marker such as `[truncated]`, or a `label=value` root.
    Synthetic = 4,
}

impl FrameKind {
    const ALL: [Self; 5] = [Self::Native, Self::Kernel, Self::Java, Self::Python, Self::Synthetic];

    /// The kind's number in batches and in the database.
    pub fn code(self) -> u8 {
        self as u8
    }

    /// The kind with this number.
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.code() == code)
    }

    /// The kind's name in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Kernel => "kernel",
            Self::Java => "java",
            Self::Python => "python",
            Self::Synthetic => "synthetic",
        }
    }
}

/// A function, and perhaps a line in it. It displays as the function's name, which for the kernel ends in `_[k]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Frame {
    /// The bare name. It may hold any character.
    pub name: Box<str>,
    /// Where the code comes from.
    pub kind: FrameKind,
    place: Option<Box<Place>>,
}

/// A borrowed [`Frame`], which hashes like one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameView<'a> {
    /// The bare name.
    pub name: &'a str,
    /// Where the code comes from.
    pub kind: FrameKind,
    /// The line, if it is known.
    pub place: Option<Place<&'a str>>,
}

impl<'a> FrameView<'a> {
    /// One without a line.
    pub fn new(name: &'a str, kind: FrameKind) -> Self {
        Self { name, kind, place: None }
    }

    /// What a graph keeps of it.
    #[must_use]
    pub fn with(self, detail: Detail) -> Self {
        Self { place: self.place.and_then(|place| detail.of(place)), ..self }
    }

    /// The length of its texts.
    pub fn bytes(self) -> usize {
        self.name.len() + self.place.map_or(0, Place::bytes)
    }
}

impl Equivalent<Frame> for FrameView<'_> {
    fn equivalent(&self, frame: &Frame) -> bool {
        *self == frame.view()
    }
}

impl From<FrameView<'_>> for Frame {
    fn from(FrameView { name, kind, place }: FrameView) -> Self {
        let place = place.map(|place| Box::new(place.map(|&text| text.into())));
        Self { name: name.into(), kind, place }
    }
}

impl Frame {
    /// The line, if it is known.
    pub fn place(&self) -> Option<Place<&str>> {
        self.place.as_deref().map(Place::view)
    }

    /// The same, borrowed.
    pub fn view(&self) -> FrameView<'_> {
        FrameView { name: &self.name, kind: self.kind, place: self.place() }
    }

    /// Whether it displays as this.
    pub fn is_named(&self, name: &str) -> bool {
        let suffix = if self.kind == FrameKind::Kernel { Self::KERNEL_SUFFIX } else { "" };
        name.strip_suffix(suffix) == Some(&self.name)
    }
}

impl Frame {
    /// The root of a stack that could not be unwound to its end.
    pub const TRUNCATED: &str = "[truncated]";
    /// Stands for time that was measured, but for which no stack was taken.
    pub const UNSAMPLED: &str = "[unsampled]";
    /// Stands for the frames that pruning took out of a graph.
    pub const OTHER: &str = "[other]";
    /// Stands in a graph for a stack without frames.
    pub const NO_STACK: &str = "[no stack]";
    /// Stands for a stack of which every frame was hidden.
    pub const HIDDEN: &str = "[hidden]";
    /// Ends the name of a kernel frame, where that is displayed.
    pub const KERNEL_SUFFIX: &str = "_[k]";
    /// Longer names, which C++ templates can produce, are cut to this many bytes.
    pub const MAX_NAME_BYTES: usize = 16 * 1024;
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        if self.kind == FrameKind::Kernel { f.write_str(Self::KERNEL_SUFFIX) } else { Ok(()) }
    }
}
