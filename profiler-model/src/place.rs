//! Where in its source a frame is.

/// A line of source. Its texts are owned or borrowed, and it hashes the same either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Place<Text = Box<str>> {
    /// From 1. A caller's is that of its call. With 0 the place is not known.
    pub line: u32,
    /// As the compiler was given it.
    pub file: Text,
    /// Tells versions of the code apart, since the same number may mean another line in each.
    pub build: Text,
    /// Where the function starts, or 0.
    pub start_line: u32,
    /// Whether the compiler has put the function's code into its caller's.
    pub is_inlined: bool,
}

impl Place {
    /// A higher line is taken as not known.
    pub const MAX_LINE: u32 = i32::MAX.cast_unsigned();
    /// A longer file name loses its start.
    pub const MAX_FILE_BYTES: usize = 1024;
    /// A longer build id loses its end.
    pub const MAX_BUILD_BYTES: usize = 128;
}

impl<Text> Place<Text> {
    /// The same, with its texts in another form.
    #[inline]
    pub fn map<'a, Other>(&'a self, mut text: impl FnMut(&'a Text) -> Other) -> Place<Other> {
        let Self { line, start_line, is_inlined, .. } = *self;
        Place { line, file: text(&self.file), build: text(&self.build), start_line, is_inlined }
    }

    /// The same, borrowed.
    pub fn view(&self) -> Place<&str>
    where
        Text: AsRef<str>,
    {
        self.map(AsRef::as_ref)
    }

    /// The line and the inlining as one number, as batches and the database have them.
    pub fn line_code(&self) -> u32 {
        self.line << 1 | u32::from(self.is_inlined)
    }

    /// The same function at the line of a [`line_code`](Self::line_code).
    #[must_use]
    pub fn at_code(self, code: u32) -> Self {
        Self { line: code >> 1, is_inlined: code & 1 != 0, ..self }
    }
}

impl Place<&str> {
    /// The place within the limits, if it is known.
    pub(crate) fn fitted(self) -> Option<Self> {
        let excess = self.file.len().saturating_sub(Place::MAX_FILE_BYTES);
        (1..=Place::MAX_LINE).contains(&self.line).then(|| Self {
            file: &self.file[self.file.ceil_char_boundary(excess)..],
            build: &self.build[..self.build.floor_char_boundary(Place::MAX_BUILD_BYTES)],
            start_line: if self.start_line <= Place::MAX_LINE { self.start_line } else { 0 },
            ..self
        })
    }

    /// The length of its texts.
    pub fn bytes(self) -> usize {
        self.file.len() + self.build.len()
    }
}

/// What tells a graph's frames apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Detail {
    /// The name and the kind.
    #[default]
    Functions,
    /// Also the file, the line and the build.
    Lines,
    /// Also the start line and the inlining, which pprof has room for.
    Inlining,
}

impl Detail {
    /// What a graph keeps of a place.
    pub fn of(self, place: Place<&str>) -> Option<Place<&str>> {
        match self {
            Self::Functions => None,
            Self::Lines => Some(Place { start_line: 0, is_inlined: false, ..place }),
            Self::Inlining => Some(place),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_file_name_keeps_its_end_and_an_impossible_line_is_unknown() {
        let file = format!("{}/main.c", "é".repeat(1000));
        let place = Place { line: 7, file: file.as_str(), ..Place::default() };
        let kept = place.fitted().unwrap().file;
        assert_eq!((kept.len(), kept.ends_with("é/main.c")), (1023, true));
        assert_eq!([0, 1 << 31].map(|line| Place { line, ..place }.fitted()), [None; 2]);
    }
}
