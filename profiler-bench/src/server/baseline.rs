//! The plain design: a row for each series, window and stack, loaded with `COPY`, and summed in SQL.
//!
//! Where in doubt it is favoured. It is handed its ids and keeps no dictionary, and its query ends with the sums by
//! stack id, without names, a tree or an answer.

use std::{
    ops::Range,
    sync::{Mutex, PoisonError},
};

use anyhow::Result;

use crate::{database::Session, fleet::Window, process::Server};

pub struct Baseline {
    url: String,
    idle: Mutex<Vec<Session>>,
}

impl Baseline {
    /// Makes a database beside the server's. The table has no index yet.
    pub fn new(server: &Server) -> Result<Self> {
        server.session()?.run("CREATE DATABASE baseline")?;
        let baseline = Self { url: server.database_url("baseline"), idle: Mutex::default() };
        let columns = "series_id bigint NOT NULL, start_s bigint NOT NULL, stack_id bigint NOT NULL, value bigint NOT NULL";
        baseline.with(|session| session.run(&format!("CREATE TABLE samples ({columns})")))?;
        Ok(baseline)
    }

    pub fn index(&self) -> Result<()> {
        self.with(|session| {
            session.run("SET maintenance_work_mem = '1GB'; ALTER TABLE samples ADD PRIMARY KEY (series_id, start_s, stack_id)")?;
            session.run("VACUUM ANALYZE samples")
        })
    }

    /// The window in `COPY`'s binary format.
    pub fn encode(window: &Window) -> Vec<u8> {
        let mut data = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0".to_vec();
        for entry in &window.entries {
            data.extend(4_i16.to_be_bytes());
            for field in [entry.series, window.start, entry.stack, entry.value] {
                data.extend(8_i32.to_be_bytes());
                data.extend(field.to_be_bytes());
            }
        }
        data.extend((-1_i16).to_be_bytes());
        data
    }

    pub fn load(&self, encoded: &[u8]) -> Result<()> {
        self.with(|session| session.copy("COPY samples FROM STDIN (FORMAT binary)", encoded))
    }

    pub fn bytes(&self) -> Result<u64> {
        self.with(|session| session.bytes_of("samples"))
    }

    /// Sums the series by stack, and gives the total.
    pub fn sum(&self, series: impl Iterator<Item = u64>, seconds: &Range<u64>) -> Result<u64> {
        let ids: Vec<String> = series.map(|id| id.cast_signed().to_string()).collect();
        self.with(|session| {
            session.run("SET work_mem = '256MB'")?;
            session.number(&format!(
                "SELECT sum(value) FROM (
                     SELECT stack_id, sum(value) AS value FROM samples
                     WHERE series_id = ANY('{{{}}}') AND start_s >= {} AND start_s < {} GROUP BY stack_id
                 ) AS stacks",
                ids.join(","),
                seconds.start,
                seconds.end
            ))
        })
    }

    fn with<T>(&self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let session = idle().pop();
        let mut session = session.map_or_else(|| Session::open(&self.url), Ok)?;
        let done = work(&mut session);
        idle().push(session);
        done
    }
}
