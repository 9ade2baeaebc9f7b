//! Pyroscope's own Python SDK pushes profiles, and we serve them back.

use std::fs;
use std::time::Instant;

use profiler_e2e::{Process, Scratch, Server, clients, wait_for};
use serde_json::json;

const SHOP: &str = r#"{service_name="shop",source="push",region="eu west"}"#;
const ALLOCATED: &str = "memory:alloc_space:bytes:space:bytes";

#[test]
fn the_sdk_pushes_cpu_and_memory_with_their_tags() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let program = scratch.path("shop.py");
    fs::write(&program, include_str!("python_sdk.py")).expect("the folder is writable");
    let started = Instant::now();
    let _shop = Process::ready(clients::python().arg(program).arg(&server.url));
    let elapsed = started.elapsed().as_secs_f64();

    // The SDK samples by the wall clock, and loses the samples that it has no CPU for.
    let burning = wait_for("most of the 3 s of CPU", || {
        let profile = server.profile(&[("query", SHOP), ("group_by", "endpoint")]);
        Some(profile.with("endpoint", "/cart")).filter(|tagged| tagged.seconds() > 2.0)
    });
    // Its 100 samples a second come at random times, so their number may be four standard deviations too high.
    let most = elapsed + 4.0 * (elapsed / 100.0).sqrt();
    assert!(burning.seconds() < most, "{} s of CPU in {elapsed} s", burning.seconds());
    burning.assert_share(0.95, "burn", |stack| stack.has_calls(&["<module>", "burn"]));

    // It samples memory too, every 512 KiB on average.
    let (top, bytes) = wait_for("most of the 64 MiB", || {
        let top =
            server.get("top", &[("query", SHOP), ("type", ALLOCATED), ("sort", "total")]).json();
        let hoard = top["functions"].as_array()?.iter().find(|it| it["name"] == "hoard")?;
        let bytes = hoard["total"].as_u64().filter(|&bytes| bytes > 32 << 20)?;
        Some((top, bytes))
    });
    assert_eq!(top["unit"], json!("bytes"));
    assert!(bytes < 128 << 20, "{top}");
}
