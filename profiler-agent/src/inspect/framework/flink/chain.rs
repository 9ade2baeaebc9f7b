//! Finds which of a vertex's chained operators a stack is in.
//!
//! Reading a stack from its root, the set of operators that it can be in changes at each hand-over to the
//! next link, and narrows at each frame of an operator's or a function's class. Only a set of one gives a
//! label, so branches and operators that share a class are never guessed at.
//!
//! A hand-over itself is the emitting operator's. Inlined code without calls passes for the call that
//! follows it, and that is in the hand-over.

use profiler_model::labels;
use rustc_hash::FxHashMap;

use super::pools;
use super::stacks::{MAIL, STATE};
use crate::facts::{Parts, StackReader, Verdict};
use crate::inspect::runtime::hotspot::UNREAD;
use crate::inspect::runtime::hotspot::heap::Object;

/// As many as a [`Set`] has bits.
const MAX_OPERATORS: usize = 128;
/// The most outputs looked at between one operator and the next ones.
const MAX_OUTPUTS: usize = 256;

pub const FIELDS: &str = "invokable.operatorChain";
pub const NAME_FIELDS: &str = "an operator's config.config.confData";
/// Every operator extends one of these, and some hide their fields, as PyFlink's do `config`.
const BASES: [&str; 2] = [
    "org.apache.flink.streaming.api.operators.AbstractStreamOperator",
    "org.apache.flink.streaming.api.operators.AbstractStreamOperatorV2",
];
/// Besides the back ends, only operators with keys have timers of this kind.
static TIMER_SERVICE: Parts = Parts::new(&[".streaming.api.operators.InternalTimerService"]);

/// A bit for each operator.
type Set = u128;

#[derive(Debug)]
struct Operator {
    name: Option<String>,
    /// Its class and its function's, and their superclasses.
    classes: Vec<String>,
    /// The operators that it hands records to, if all of them were found.
    next: Option<Set>,
    /// The classes of its back ends for keyed state. Absent until it has been given its state.
    backends: Option<Vec<String>>,
}

#[derive(Debug)]
pub struct Chain {
    operators: Vec<Operator>,
    /// The one that takes the vertex's input.
    head: Set,
}

fn base<'a>(operator: &Object<'a>) -> Object<'a> {
    BASES.iter().find_map(|class| operator.cast(class)).unwrap_or_else(|| operator.clone())
}

/// An operator's back ends for keyed state.
pub fn backends<'a>(operator: &Object<'a>) -> Vec<Object<'a>> {
    let paths = ["stateHandler.keyedStateBackend", "stateHandler.asyncKeyedStateBackend"];
    let backends = paths.iter().filter_map(|path| base(operator).get(path));
    // The changelog wraps another.
    backends.map(|it| it.get("keyedStateBackend").unwrap_or(it)).collect()
}

impl Chain {
    /// Reads an `OperatorChain`.
    pub fn read(chain: &Object) -> Option<Self> {
        let wrappers =
            std::iter::successors(chain.get("firstOperatorWrapper"), |wrapper| wrapper.get("next"));
        let objects: Vec<Object> = wrappers
            .take(MAX_OPERATORS + 1)
            .map(|wrapper| wrapper.get("wrapped"))
            .collect::<Option<_>>()?;
        if objects.len() > MAX_OPERATORS
            || usize::try_from(chain.int("numOperators")?) != Ok(objects.len())
        {
            return None;
        }
        let head = 1 << position(&objects, &chain.get("mainOperatorWrapper.wrapped")?)?;
        let operators = objects.iter().map(|operator| {
            let function = operator.get("userFunction");
            let classes =
                operator.ancestry().iter().chain(function.iter().flat_map(Object::ancestry));
            let base = base(operator);
            let has_state = !base.has("stateHandler") || base.get("stateHandler").is_some();
            let name = base
                .get("config.config.confData")
                .and_then(|settings| settings.text_at("operatorName"));
            Operator {
                name: name.map(|name| labels::shorten_value(&name).to_owned()),
                classes: classes.filter(|class| !class.starts_with("java.")).cloned().collect(),
                next: successors(&base, &objects),
                backends: has_state.then(|| {
                    backends(operator).iter().map(|it| it.class_name().to_owned()).collect()
                }),
            }
        });
        let mut operators: Vec<_> = operators.collect();
        number_namesakes(&mut operators);
        Some(Self { operators, head })
    }

    pub fn has_all_names(&self) -> bool {
        self.operators.iter().all(|operator| operator.name.is_some())
    }

    /// Whether there is no more to read.
    pub fn is_complete(&self) -> bool {
        self.has_all_names() && self.operators.iter().all(|operator| operator.backends.is_some())
    }

    pub fn may_have_native_state(&self) -> bool {
        let is_native =
            |backends: &Vec<String>| backends.iter().any(|it| pools::is_native_backend(it));
        self.operators.iter().any(|operator| operator.backends.as_ref().is_none_or(is_native))
    }

    fn those(&self, is_among: impl Fn(usize, &Operator) -> bool) -> Set {
        let members = self
            .operators
            .iter()
            .enumerate()
            .filter(|(index, operator)| is_among(*index, operator));
        members.fold(0, |set, (index, _)| set | 1 << index)
    }

    fn after(&self, current: Set) -> Set {
        let all = self.those(|_, _| true);
        let members =
            self.operators.iter().enumerate().filter(|(index, _)| current >> index & 1 != 0);
        members.fold(0, |set, (index, operator)| set | operator.next.unwrap_or(all & !(1 << index)))
    }

    fn operator_of(&self, frames: &[&str]) -> Option<&str> {
        let all = self.those(|_, _| true);
        let (mut current, mut is_handing_over) = (all, false);
        for (depth, frame) in frames.iter().enumerate() {
            // A frame that could not be read may hide hand-overs on the way to the ones it called.
            if *frame == MAIL || (UNREAD.contains(frame) && depth + 1 < frames.len()) {
                (current, is_handing_over) = (all, false);
                continue;
            }
            let java = frame.rsplit_once('.').filter(|_| !frame.starts_with('['));
            let Some((class, method)) = java else { continue };
            let is_flinks = class.starts_with("org.apache.flink.");
            if is_flinks && class.ends_with("ChainingOutput") {
                is_handing_over = true;
                continue;
            }
            if std::mem::take(&mut is_handing_over) {
                if prepares_record(class, method) {
                    break;
                }
                current = self.after(current);
            }
            if is_flinks
                && (class.ends_with("$StreamTaskNetworkOutput")
                    || class.ends_with("RecordDeserializer"))
            {
                current = self.head;
            } else if current.count_ones() > 1 {
                let is_keyed = TIMER_SERVICE.is_in(class) || STATE.is_in(frame);
                let owners = self.those(|index, operator| {
                    let has_keys = || operator.backends.as_ref().is_none_or(|it| !it.is_empty());
                    let is_its = if is_keyed {
                        has_keys()
                    } else {
                        operator.classes.iter().any(|own| own == class)
                    };
                    current >> index & 1 != 0 && is_its
                });
                current = if owners == 0 { current } else { owners };
            }
        }
        self.operators
            .get(current.trailing_zeros() as usize)
            .filter(|_| current.is_power_of_two())?
            .name
            .as_deref()
    }
}

impl StackReader for Chain {
    fn read(&self, frames: &[&str], verdict: &mut Verdict) {
        if let Some(operator) = self.operator_of(frames) {
            verdict.set(labels::OPERATOR, operator);
        }
    }

    fn operators(&self) -> Vec<&str> {
        self.operators.iter().filter_map(|operator| operator.name.as_deref()).collect()
    }
}

/// Flink's default names repeat, as in `Map -> Filter -> Map`. The second is then `Map #2`.
fn number_namesakes(operators: &mut [Operator]) {
    let mut counts = FxHashMap::default();
    for name in operators.iter_mut().filter_map(|operator| operator.name.as_mut()) {
        let count = counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        if *count > 1 {
            let suffix = format!(" #{count}");
            name.truncate(name.floor_char_boundary(labels::MAX_VALUE_BYTES - suffix.len()));
            name.push_str(&suffix);
        }
    }
}

/// Whether a hand-over calls this before the next operator: to count the record, and to copy it.
fn prepares_record(class: &str, method: &str) -> bool {
    matches!(method, "copy" | "inc") || class.ends_with(".streamrecord.StreamRecord")
}

fn position(operators: &[Object], wanted: &Object) -> Option<usize> {
    operators.iter().position(|operator| operator == wanted)
}

/// An output leads to an operator, to several outputs, to one that it wraps, or else to the network.
fn successors(operator: &Object, operators: &[Object]) -> Option<Set> {
    let (mut pending, mut found) = (vec![operator.get("output")?], 0);
    for _ in 0..MAX_OUTPUTS {
        let Some(output) = pending.pop() else { return Some(found) };
        if let Some(input) = output.get("input") {
            found |= 1 << position(operators, &input)?;
        } else if let Some(outputs) = output.get("outputs") {
            pending.extend(outputs.elements()?);
        } else if let Some(inner) = output.get("output") {
            pending.push(inner);
        } else if !output.ancestry().iter().any(|class| class.ends_with(".RecordWriterOutput")) {
            return None;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const INPUT: &str = "org.apache.flink.streaming.runtime.tasks.OneInputStreamTask$StreamTaskNetworkOutput.emitRecord";
    const COLLECT: &str = "org.apache.flink.streaming.runtime.tasks.CopyingChainingOutput.collect";
    const PUSH: &str =
        "org.apache.flink.streaming.runtime.tasks.CopyingChainingOutput.pushToOperator";

    /// `first` feeds `twin`, which has its class and feeds three branches, two of them of one class.
    fn chain() -> Chain {
        let operators = [
            ("first", "A", 0b10),
            ("twin", "A", 0b1_1100),
            ("left", "B", 0),
            ("right", "B", 0),
            ("odd", "C", 0),
        ];
        let operator = |(name, class, next): (&str, &str, Set)| Operator {
            name: Some(name.to_owned()),
            classes: vec![class.to_owned()],
            next: Some(next),
            backends: Some(if name == "first" { vec!["Heap".to_owned()] } else { Vec::new() }),
        };
        Chain { operators: operators.map(operator).into(), head: 1 }
    }

    #[test]
    fn hand_overs_tell_operators_of_one_class_apart() {
        assert_eq!(chain().operator_of(&[INPUT, "A.map", "x.Y.z"]), Some("first"));
        assert_eq!(
            chain().operator_of(&[INPUT, "A.map", COLLECT, COLLECT, PUSH, "A.map"]),
            Some("twin")
        );
    }

    #[test]
    fn at_a_branch_the_class_decides_if_it_can() {
        let into_branch = |last| {
            chain().operator_of(&[INPUT, "A.map", PUSH, "A.map", PUSH, last]).map(str::to_owned)
        };
        assert_eq!(
            [into_branch("C.map"), into_branch("B.map"), into_branch("x.Y.z")],
            [Some("odd".to_owned()), None, None]
        );
    }

    #[test]
    fn a_timer_is_known_by_its_class_alone() {
        assert_eq!(chain().operator_of(&[MAIL, "C.onTimer"]), Some("odd"));
        assert_eq!(chain().operator_of(&[MAIL, "A.onTimer"]), None);
    }

    #[test]
    fn state_and_its_timers_are_the_keyed_operators_and_input_is_the_heads() {
        let frames = [
            "org.rocksdb.Checkpoint.createCheckpoint",
            "org.apache.flink.streaming.api.operators.InternalTimerServiceImpl.advanceWatermark",
            "org.apache.flink.runtime.io.SpillingAdaptiveSpanningRecordDeserializer.getNextRecord",
        ];
        assert_eq!(frames.map(|it| chain().operator_of(&[MAIL, it]) == Some("first")), [true; 3]);
    }

    #[test]
    fn a_mail_is_not_the_operators_that_yields_to_it() {
        assert_eq!(chain().operator_of(&[INPUT, "A.map", MAIL, "C.onTimer"]), Some("odd"));
    }

    #[test]
    fn a_hand_over_and_its_copy_are_the_emitting_operators() {
        for last in [PUSH, "[itable stub]", "x.RowSerializer.copy"] {
            assert_eq!(chain().operator_of(&[INPUT, "A.map", COLLECT, last]), Some("first"));
        }
    }

    #[test]
    fn past_an_unread_frame_only_classes_tell() {
        assert_eq!(chain().operator_of(&[INPUT, "A.map", "[compiled]", "A.map"]), None);
        assert_eq!(chain().operator_of(&[INPUT, "A.map", "[compiled]", "C.map"]), Some("odd"));
    }

    #[test]
    fn a_call_into_another_operators_class_changes_nothing() {
        assert_eq!(chain().operator_of(&[INPUT, "A.map", "C.helper"]), Some("first"));
    }
}
