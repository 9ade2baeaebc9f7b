//! The names of Java's classes and methods.

use std::sync::LazyLock;

use regex::Regex;

/// Classes that the JVM numbers as it makes them, differently in every run.
const NUMBERED: [&str; 4] = [
    "$Proxy",
    "GeneratedMethodAccessor",
    "GeneratedConstructorAccessor",
    "GeneratedSerializationConstructorAccessor",
];

/// A class's name with dots, and without the addresses and counters that differ from run to run.
pub fn class(internal: &str) -> String {
    let mut name = internal;
    // No identifier starts with a digit, so such a part is the address or the hash of a hidden class.
    while let Some((before, last)) = name.rsplit_once(['+', '/', '.'])
        && last.starts_with(|letter: char| letter.is_ascii_digit())
    {
        name = before;
    }
    if let Some(at) = name.find("$$Lambda") {
        name = &name[..at + "$$Lambda".len()];
    }
    let unnumbered = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    if NUMBERED.iter().any(|stem| unnumbered.ends_with(stem)) {
        name = unnumbered;
    }
    let name = name.replace('/', ".");
    // The package of a proxy is numbered too.
    if name.starts_with("jdk.proxy") { "jdk.proxy.$Proxy".to_owned() } else { name }
}

/// The same for a class and its method, with a dot between them.
pub fn method(whole: &str) -> Option<String> {
    whole.rsplit_once('.').map(|(holder, method)| format!("{}.{method}", class(holder)))
}

/// `Calc$22.process_split7` gives `Calc.process_split`. It is for generated classes, as an anonymous one looks the same.
pub fn without_serials(method: &str) -> Option<String> {
    static SERIALS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$[0-9]+|(_[a-zA-Z]+)[0-9]+").expect("it is valid"));
    let (class, own) = method.split_once('.')?;
    (!own.contains('.') && SERIALS.is_match(class))
        .then(|| SERIALS.replace_all(method, "$1").into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_differs_between_runs_is_no_part_of_a_name() {
        let cases = [
            ("a/B$$Lambda$12+0x00007f3a0c001234", "a.B$$Lambda"),
            ("a/B$$Lambda$12", "a.B$$Lambda"),
            ("java/lang/invoke/LambdaForm$MH+0x0000000800c01000", "java.lang.invoke.LambdaForm$MH"),
            (
                "jdk/internal/reflect/GeneratedMethodAccessor17",
                "jdk.internal.reflect.GeneratedMethodAccessor",
            ),
            ("jdk/proxy2/$Proxy31", "jdk.proxy.$Proxy"),
            ("a.B$$Lambda+0x00007f0ac440d628/42938372", "a.B$$Lambda"),
            (
                "java/lang/invoke/LambdaForm$DMH.0x0000000801540410",
                "java.lang.invoke.LambdaForm$DMH",
            ),
            ("java.lang.invoke.LambdaForm$DMH/550737378", "java.lang.invoke.LambdaForm$DMH"),
            ("a/B$1", "a.B$1"),
        ];
        for (internal, expected) in cases {
            assert_eq!(class(internal), expected);
        }
    }

    #[test]
    fn generated_code_loses_its_serial_numbers() {
        let cases = [
            (
                "StreamExecCalc$22.processElement_split7",
                Some("StreamExecCalc.processElement_split"),
            ),
            ("Correlate$9$Collector$4.collect", Some("Correlate$Collector.collect")),
            ("KeyProjection$3.processElement1", Some("KeyProjection.processElement1")),
            ("shop.Orders$1.run", None),
            ("Orders.lambda$main$0", None),
        ];
        for (name, expected) in cases {
            assert_eq!(without_serials(name).as_deref(), expected);
        }
    }
}
