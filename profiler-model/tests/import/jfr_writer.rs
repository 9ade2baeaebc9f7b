//! Writes JFR's chunks, for the cases that no JVM can be made to record.

/// A class's id is its place here, plus 2. `*` marks a field as pooled, and `[` as a list.
const CLASSES: [(&str, &str); 24] = [
    ("long", ""),
    ("java.lang.String", ""),
    ("Symbol", "string=java.lang.String"),
    ("Class", "name=*Symbol"),
    ("Method", "type=*Class name=*Symbol"),
    ("Frame", "method=*Method lineNumber=long type=*Symbol"),
    ("Trace", "truncated=long frames=[Frame"),
    ("Thread", "javaName=java.lang.String"),
    ("jdk.ActiveRecording", ""),
    ("jdk.ActiveSetting", "startTime=long id=long name=*Symbol value=*Symbol"),
    (
        "jdk.ExecutionSample",
        "startTime=long sampledThread=*Thread stackTrace=*Trace state=*Symbol contextId=long",
    ),
    ("jdk.CPUTimeSample", "stackTrace=*Trace samplingPeriod=long"),
    ("jdk.CPUTimeSamplesLost", "lostSamples=long"),
    ("profiler.WallClockSample", "stackTrace=*Trace samples=long"),
    (
        "jdk.ObjectAllocationSample",
        "stackTrace=*Trace weight=long eventThread=*Thread startTime=long",
    ),
    ("jdk.JVMInformation", "jvmStartTime=long"),
    ("jdk.ObjectAllocationInNewTLAB", "stackTrace=*Trace allocationSize=long tlabSize=long"),
    ("jdk.JavaMonitorEnter", "stackTrace=*Trace duration=long"),
    ("jdk.NativeMethodSample", "stackTrace=*Trace"),
    ("float", ""),
    ("datadog.ExecutionSample", "stackTrace=*Trace weight=long"),
    ("datadog.MethodSample", "startTime=long weight=long"),
    ("datadog.ObjectSample", "size=long weight=float"),
    (
        "datadog.WallClockSamplingEpoch",
        "startTime=long duration=long samplePoolSize=long numSuccessfulSamples=long numSuppressedSampledRun=long",
    ),
];
pub const START_MILLIS: u64 = 60_000;
pub const NANOS_PER_TICK: u64 = 4;

fn id(class: &str) -> u64 {
    CLASSES.iter().position(|it| it.0 == class).unwrap() as u64 + 2
}

fn packed(numbers: &[u64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &number in numbers {
        prost::encoding::encode_varint(number, &mut bytes);
    }
    bytes
}

/// In UTF-16 if it is not ASCII.
fn string(text: &str) -> Vec<u8> {
    let units: Vec<_> = text.encode_utf16().map(u64::from).collect();
    [packed(&[if text.is_ascii() { 3 } else { 4 }, units.len() as u64]), packed(&units)].concat()
}

/// Its size is padded to four bytes, as the JDK's is.
fn event(class: u64, fields: &[u8]) -> Vec<u8> {
    let body = [&packed(&[class]), fields].concat();
    let size = [0, 7, 14, 21].map(|shift| u8::try_from((body.len() + 4) >> shift & 127).unwrap());
    [&[size[0] | 128, size[1] | 128, size[2] | 128, size[3]][..], &body].concat()
}

fn metadata() -> Vec<u8> {
    let (mut strings, mut tree) = (Vec::new(), Vec::new());
    let mut element = |tag: &str, attributes: &[(&str, &str)], children: usize| {
        let mut intern = |text: &str| {
            strings.push(string(text));
            strings.len() as u64 - 1
        };
        tree.extend([intern(tag), attributes.len() as u64]);
        tree.extend(attributes.iter().flat_map(|&(key, value)| [key, value]).map(intern));
        tree.push(children as u64);
    };
    element("root", &[], CLASSES.len());
    for (name, fields) in CLASSES {
        let fields: Vec<_> = fields.split(' ').filter_map(|it| it.split_once('=')).collect();
        element("class", &[("name", name), ("id", &id(name).to_string())], fields.len());
        for (name, class) in fields {
            let mark = match &class[..1] {
                "*" => ("constantPool", "true"),
                "[" => ("dimension", "1"),
                _ => ("dimension", "0"),
            };
            let class = id(class.trim_start_matches(['*', '['])).to_string();
            element("field", &[("name", name), ("class", &class), mark], 0);
        }
    }
    event(0, &[packed(&[0, 0, 0, strings.len() as u64]), strings.concat(), packed(&tree)].concat())
}

#[derive(Default)]
pub struct Chunk {
    events: Vec<u8>,
    /// They follow the events that use them.
    constants: Vec<u8>,
    keys: u64,
}

impl Chunk {
    fn constant(&mut self, class: &str, value: &[u8]) -> u64 {
        self.keys += 1;
        self.constants.extend(event(
            1,
            &[&packed(&[0, 0, 0, 0, 1, id(class), 1, self.keys]), value].concat(),
        ));
        self.keys
    }

    fn symbol(&mut self, text: &str) -> u64 {
        self.constant("Symbol", &string(text))
    }

    /// Each frame is its class, its method, its line and its type, from the root.
    pub fn trace(&mut self, is_truncated: bool, frames: &[(&str, &str, u64, &str)]) -> u64 {
        let mut numbers = vec![is_truncated.into(), frames.len() as u64];
        for &(class, method, line, how) in frames.iter().rev() {
            let [class, method, how] = [class, method, how].map(|text| self.symbol(text));
            let class = self.constant("Class", &packed(&[class]));
            numbers.extend([self.constant("Method", &packed(&[class, method])), line, how]);
        }
        self.constant("Trace", &packed(&numbers))
    }

    pub fn event(&mut self, class: &str, fields: &[u64]) {
        self.events.extend(event(id(class), &packed(fields)));
    }

    pub fn setting(&mut self, tick: u64, name: &str, value: &str) {
        let of = if name == "event" { "jdk.ActiveRecording" } else { "jdk.ExecutionSample" };
        self.setting_of(of, tick, name, value);
    }

    pub fn setting_of(&mut self, class: &str, tick: u64, name: &str, value: &str) {
        let [name, value] = [name, value].map(|text| self.symbol(text));
        self.event("jdk.ActiveSetting", &[tick, id(class), name, value]);
    }

    pub fn datadog_object(&mut self, size: u64, weight: f32) {
        let fields = [&packed(&[size])[..], &weight.to_be_bytes()].concat();
        self.events.extend(event(id("datadog.ObjectSample"), &fields));
    }

    /// Of the thread `worker 1`, in the context 1.
    pub fn execution(&mut self, tick: u64, trace: u64, state: &str) {
        let (thread, state) = (self.constant("Thread", &string("worker 1")), self.symbol(state));
        self.event("jdk.ExecutionSample", &[tick, thread, trace, state, 1]);
    }

    pub fn bytes(&self) -> Vec<u8> {
        let body = [&*metadata(), &self.events, &self.constants].concat();
        let header = [
            68 + body.len() as u64,
            0,
            68,
            START_MILLIS * 1_000_000,
            1,
            0,
            1_000_000_000 / NANOS_PER_TICK,
        ];
        [b"FLR\0\0\x02\0\x01", header.map(u64::to_be_bytes).as_flattened(), &[0, 0, 0, 1], &body]
            .concat()
    }
}
