//! Names the stacks of one chunk.

use foldhash::HashMap;

use super::chunk::{Chunk, Value};
use crate::{
    Frame, FrameId, FrameKind, FrameView, Place, StackId,
    batch::Limit,
    import::{Result, nameless, recording::Recorder, within},
    names::{java, native},
};

/// What async-profiler gives a function that is no method as its descriptor.
const NO_DESCRIPTOR: &str = "()L;";

pub struct Stacks<'a> {
    chunk: &'a Chunk<'a>,
    traces: HashMap<u64, StackId>,
    /// By method, line and type.
    frames: HashMap<[u64; 3], FrameId>,
}

impl<'a> Stacks<'a> {
    pub fn new(chunk: &'a Chunk<'a>) -> Self {
        Self { chunk, traces: HashMap::default(), frames: HashMap::default() }
    }

    pub fn stack(&mut self, trace: Value<'a>, recorder: &mut Recorder) -> Result<StackId> {
        let Value::Constant { key, .. } = trace else { return self.new_stack(trace, recorder) };
        if let Some(&known) = self.traces.get(&key) {
            return Ok(known);
        }
        recorder.budget.hold(1)?;
        let stack = self.new_stack(trace, recorder)?;
        Ok(*self.traces.entry(key).or_insert(stack))
    }

    fn new_stack(&mut self, trace: Value<'a>, recorder: &mut Recorder) -> Result<StackId> {
        let chunk = self.chunk;
        let [is_truncated, list] = chunk.get(trace, ["truncated", "frames"], recorder.budget)?;
        let (is_truncated, mut frames) = (is_truncated.number() != 0, Vec::new());
        for frame in chunk.items(list) {
            frames.push(self.frame(frame?, recorder)?);
            let depth = frames.len() + usize::from(is_truncated);
            within(Limit::StackDepth, depth, recorder.budget.limits.stack_depth)
                .map_err(|error| error.at("a stack"))?;
        }
        if is_truncated {
            frames.push(recorder.frame(FrameView::new(Frame::TRUNCATED, FrameKind::Synthetic))?);
        }
        recorder.stack(StackId::EMPTY, frames.into_iter().rev())
    }

    fn frame(&mut self, frame: Value<'a>, recorder: &mut Recorder) -> Result<FrameId> {
        let (chunk, budget) = (self.chunk, &mut *recorder.budget);
        let parts = chunk.get(frame, ["method", "lineNumber", "type"], budget)?;
        let ([method, line, how], key) = (parts, parts.map(Value::number));
        let is_keyed = matches!((method, how), (Value::Constant { .. }, Value::Constant { .. }));
        if let Some(&known) = self.frames.get(&key).filter(|_| is_keyed) {
            return Ok(known);
        }
        budget.hold(1)?;
        let [class, name, descriptor] =
            chunk.get(method, ["type", "name", "descriptor"], budget)?;
        let [class] = chunk.get(class, ["name"], budget)?;
        let (class, name) = (chunk.text(class, budget)?, chunk.text(name, budget)?);
        let (how, descriptor) = (chunk.text(how, budget)?, chunk.text(descriptor, budget)?);
        // An unknown line is 0 or -1.
        let line =
            u32::try_from(line.number()).ok().filter(|&it| it <= Place::MAX_LINE).unwrap_or(0);

        let (name, kind) = if name.is_empty() {
            (nameless("").into_owned(), FrameKind::Native)
        } else if how == "Kernel" {
            let symbol = name.trim_end_matches(Frame::KERNEL_SUFFIX);
            (native::of_symbol(symbol).into(), FrameKind::Kernel)
        } else if name.starts_with('/') {
            // Code without a symbol is named by its file.
            (nameless(&name).into_owned(), FrameKind::Native)
        } else if how == "C++" || descriptor == NO_DESCRIPTOR || class.is_empty() {
            (native::of_symbol(&name).into(), FrameKind::Native)
        } else {
            // A recording names no source files, but generated classes have no lines either.
            let name = format!("{}.{name}", java::class(&class));
            (java::without_serials(&name).filter(|_| line == 0).unwrap_or(name), FrameKind::Java)
        };
        let place = Some(Place { line, is_inlined: how == "Inlined", ..Place::default() });
        let frame = recorder.frame(FrameView { name: &name, kind, place })?;
        self.frames.insert(key, frame);
        Ok(frame)
    }
}
