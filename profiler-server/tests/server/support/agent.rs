//! A scripted agent, which speaks the protocol as the documentation gives it, and a user's requests for captures.

use std::thread;

use profiler_model::CaptureMark;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Answer, SECOND, Server, Window, now_millis, wait_until};

pub const AGENTS: &str = "/api/v1/agents";
pub const CAPTURES: &str = "/api/v1/captures";

pub struct Agent {
    pub instance: Uuid,
    /// What its next heartbeat says.
    pub heartbeat: Value,
}

impl Agent {
    pub fn new(node: &str) -> Self {
        let report = json!({"node": node, "features": ["captures"], "labels": {"node": node}});
        Self { instance: Uuid::new_v4(), heartbeat: json!({"report": report, "captures": []}) }
    }

    pub fn registered(server: &Server, node: &str) -> Self {
        let agent = Self::new(node);
        agent.orders(server);
        agent
    }

    pub fn path(&self) -> String {
        format!("{AGENTS}/{}", self.instance)
    }

    /// Sends a heartbeat that waits for news for `hold` milliseconds.
    pub fn beat(&self, server: &Server, hold: u64) -> Answer {
        let mut heartbeat = self.heartbeat.clone();
        heartbeat["hold"] = json!(hold);
        heartbeat.as_object_mut().unwrap().entry("now").or_insert(json!(now_millis()));
        server.request("PUT", &self.path(), &[], heartbeat.to_string().as_bytes())
    }

    #[track_caller]
    pub fn orders(&self, server: &Server) -> Vec<Value> {
        self.beat(server, 0).json()["captures"].as_array().unwrap().clone()
    }

    /// Waits for an order that it has not answered.
    pub fn await_order(&self, server: &Server) -> Value {
        let known = self.heartbeat["captures"].as_array().unwrap();
        let is_new = |order: &Value| known.iter().all(|it| it["id"] != order["id"]);
        let mut found = None;
        wait_until("there is an order", || {
            found = self.orders(server).into_iter().find(is_new);
            found.is_some()
        });
        found.unwrap()
    }

    /// Says how many threads match. With none, it declines.
    pub fn answer(&mut self, server: &Server, id: u64, threads: u32) {
        let known = self.heartbeat["captures"].as_array_mut().unwrap();
        known.push(json!({"id": id, "threads": threads}));
        self.orders(server);
    }

    /// Makes the window its part `part` of a capture. Each part has 10 s.
    pub fn part(&self, id: u64, part: u32, is_last: bool, mut window: Window) -> Window {
        let elapsed_nanos = u64::from(part + 1) * 10_000_000_000;
        (window.0.instance, window.0.sequence) = (self.instance, id * 1000 + u64::from(part));
        window.0.captures.push(CaptureMark { id, part, elapsed_nanos, is_last });
        window
    }

    /// Its entry in the registry, or null.
    pub fn listed(&self, server: &Server) -> Value {
        let list = server.get(AGENTS, &[]).json();
        let mut agents = list["agents"].as_array().unwrap().iter();
        agents.find(|it| it["instance"] == self.instance.to_string()).cloned().unwrap_or_default()
    }

    pub fn fall_silent(&self, server: &Server, seconds: i64) {
        // That settles any outage since the database was made.
        self.listed(server);
        server.session().run(&format!(
            "UPDATE agents SET excused_ns = 0, contact_ns = contact_ns - {} WHERE instance = '{}'",
            seconds * SECOND,
            self.instance
        ));
    }
}

impl Server {
    pub fn ask_for_capture(&self, spec: &Value) -> Answer {
        self.request("POST", CAPTURES, &[], spec.to_string().as_bytes())
    }

    /// Asks for a capture, to which each of these agents answers with its number of threads.
    pub fn offer_capture(&self, spec: &Value, agents: &mut [(&mut Agent, u32)]) -> Answer {
        thread::scope(|scope| {
            let answer = scope.spawn(|| self.ask_for_capture(spec));
            for (agent, threads) in agents {
                let id = agent.await_order(self)["id"].as_u64().unwrap();
                agent.answer(self, id, *threads);
            }
            answer.join().unwrap()
        })
    }

    /// Starts a capture that all of these agents take, and gives its id.
    #[track_caller]
    pub fn begin_capture(&self, query: &str, duration: &str, agents: &mut [&mut Agent]) -> u64 {
        let mut agents: Vec<_> = agents.iter_mut().map(|agent| (&mut **agent, 1)).collect();
        let answer =
            self.offer_capture(&json!({"query": query, "duration": duration}), &mut agents);
        answer.json_of(201)["id"].as_u64().unwrap()
    }

    #[track_caller]
    pub fn capture(&self, id: u64) -> Value {
        self.get(&format!("{CAPTURES}/{id}"), &[]).json()
    }

    #[track_caller]
    pub fn stop_capture(&self, id: u64) -> Value {
        self.request("POST", &format!("{CAPTURES}/{id}/stop"), &[], &[]).json()
    }

    #[track_caller]
    pub fn captured(&self, id: u64, params: &[(&str, &str)]) -> String {
        let params = [params, &[("format", "folded")]].concat();
        self.get(&format!("{CAPTURES}/{id}/flamegraph"), &params).ok().text()
    }

    /// Moves all that has happened to a capture into the past, in place of waiting.
    pub fn age_capture(&self, id: u64, seconds: i64) {
        let by = seconds * SECOND;
        self.session().run(&format!(
            "UPDATE captures SET created_ns = created_ns - {by}, stopped_ns = stopped_ns - {by} WHERE id = {id};
             UPDATE capture_agents SET answered_ns = answered_ns - {by} WHERE capture_id = {id}"
        ));
    }
}

/// One field of each entry of a list.
pub fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

/// Checks the fields that `expected` has.
#[track_caller]
pub fn assert_fields(found: &Value, expected: &Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(found.get(name), Some(value), "{name} of {found}");
    }
}
