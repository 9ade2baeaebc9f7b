//! Turns a symbol into the name of a frame.

use std::borrow::Cow;

use cpp_demangle::{DemangleOptions, Symbol};

const MAX_BYTES: usize = 4096;
/// What compilers append to their copies and parts of a function, as in `parse.isra.0`.
const SUFFIXES: [&str; 6] = ["isra", "constprop", "part", "cold", "llvm", "lto_priv"];

/// Demangled, and the same for all of a compiler's copies of a function.
pub fn of_symbol(symbol: &str) -> Box<str> {
    // glibc calls itself through aliases with this prefix.
    let symbol = symbol.strip_prefix("__GI_").unwrap_or(symbol);
    // That is how a demangler writes the suffix of a copy.
    let symbol = symbol.split_once(" [clone .").map_or(symbol, |(name, _)| name);
    // A symbol table may give the version too, as in `memcpy@@GLIBC_2.14`.
    let unversioned = symbol.split_once("@@").or_else(|| symbol.split_once("@GLIBC"));
    capped(&demangled(original(unversioned.map_or(symbol, |(name, _)| name))))
}

/// A name that needs nothing but a limit.
pub fn capped(name: &str) -> Box<str> {
    name[..name.floor_char_boundary(MAX_BYTES)].into()
}

fn original(name: &str) -> &str {
    let is_marker = |part: &str| SUFFIXES.contains(&part);
    let suffix = name.match_indices('.').map(|(at, _)| at).find(|&at| {
        let mut parts = name[at + 1..].split('.');
        parts.next().is_some_and(is_marker)
            && parts.all(|part| is_marker(part) || part.bytes().all(|byte| byte.is_ascii_digit()))
    });
    suffix.filter(|&at| at > 0).map_or(name, |at| &name[..at])
}

/// blazesym's own demangling takes any name for C++, which turns a C function `f` into `float`.
fn demangled(name: &str) -> Cow<'_, str> {
    if name.len() > MAX_BYTES || !(name.starts_with("_Z") || name.starts_with("_R")) {
        return name.into();
    }
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}").into();
    }
    let mut text = Capped(String::new());
    let options = DemangleOptions::default().no_return_type();
    match Symbol::new(name).map(|symbol| symbol.structured_demangle(&mut text, &options)) {
        Ok(result) if result.is_ok() || text.0.len() > MAX_BYTES => text.0.into(),
        _ => name.into(),
    }
}

/// Back references let a short symbol stand for a name of any length.
struct Capped(String);

impl std::fmt::Write for Capped {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_BYTES { Err(std::fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compilers_copies_of_a_function_share_its_name() {
        for symbol in ["f.isra.0", "f.part.0.cold", "f.llvm.123", "__GI_f", "f [clone .part.1]"] {
            assert_eq!(&*of_symbol(symbol), "f");
        }
    }

    #[test]
    fn names_that_only_look_mangled_or_suffixed_stay() {
        for symbol in ["a", "Ss", "rd", "_Zebra", "_Run", "main.partition", "os.cold.Open"] {
            assert_eq!(&*of_symbol(symbol), symbol);
        }
    }

    /// As `c++filt` reads them, less Rust's hash.
    #[test]
    fn cpp_and_rust_are_demangled() {
        assert_eq!(&*of_symbol("_ZN2ns1fEi.cold"), "ns::f(int)");
        assert_eq!(&*of_symbol("_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
        assert_eq!(&*of_symbol("_RNvCs1234_3app4main"), "app::main");
    }
}
