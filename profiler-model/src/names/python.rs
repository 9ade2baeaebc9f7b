//! The names of Python's functions, for profilers that give a file in place of the module.

/// `module.qualname`. Below a folder that Python imports from, the path is the module. Elsewhere only the file's name
/// is known to be a part of it.
pub fn of_function(file: &str, qualname: &str) -> String {
    if let Some(frozen) = file.strip_prefix("<frozen ").and_then(|it| it.strip_suffix('>')) {
        return format!("{frozen}.{qualname}");
    }
    let Some(path) = file.strip_suffix(".py") else { return qualname.to_owned() };
    let parts: Vec<_> = path.strip_suffix("/__init__").unwrap_or(path).split('/').collect();
    let is_root = |part: &&str| {
        matches!(*part, "site-packages" | "dist-packages") || part.starts_with("python3.")
    };
    let first =
        parts[..parts.len() - 1].iter().rposition(is_root).map_or(parts.len() - 1, |at| at + 1);
    format!("{}.{qualname}", parts[first..].join("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_module_follows_from_the_file() {
        for (file, expected) in [
            ("/usr/lib/python3.11/json/decoder.py", "json.decoder.A.f"),
            ("/venv/lib/python3.12/site-packages/numpy/linalg/__init__.py", "numpy.linalg.A.f"),
            ("<frozen importlib._bootstrap>", "importlib._bootstrap.A.f"),
            ("/app/shop.py", "shop.A.f"),
            ("<string>", "A.f"),
        ] {
            assert_eq!(of_function(file, "A.f"), expected);
        }
    }
}
