//! What `/ingest` answers: what was stored, and whatever was decided on the way.

use profiler_model::{TimeRange, import::Basis};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{http::batches::Status, ingest::Ingested};

/// What was read from the file.
#[derive(Serialize, ToSchema)]
pub struct ImportReceipt {
    status: Status,
    /// The label that the samples have, unless they bring their own.
    service_name: String,
    /// The start of the profile's window, in Unix milliseconds. A profile without samples has none.
    from: Option<i64>,
    /// The window's end.
    until: Option<i64>,
    /// The types that have samples.
    types: Vec<TypeTotal>,
    /// Why a total is not simply the sum of the file's values.
    notes: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct TypeTotal {
    /// What a query takes as `type`.
    id: String,
    unit: String,
    total: u64,
}

/// What only the reader of the file knows.
#[derive(Clone, Default)]
pub struct Remarks {
    pub service_name: String,
    pub notes: Vec<String>,
}

impl ImportReceipt {
    pub fn new(batches: &[Ingested], Remarks { service_name, mut notes }: Remarks) -> Self {
        let mut types = Vec::new();
        for batch in batches {
            for (measured, &total) in &batch.totals {
                let (id, unit) = (measured.id().to_owned(), measured.unit().to_owned());
                let increase = batch.increases.iter().find(|it| it.profile_type == *measured);
                notes.extend(increase.map(|it| format!("{id}: {}", explain(it.basis))));
                types.push(TypeTotal { id, unit, total: increase.map_or(total, |it| it.total) });
            }
        }
        let range = batches.first().map(|batch| batch.range);
        Self {
            status: Status::of(batches),
            service_name,
            from: range.map(TimeRange::start_millis),
            until: range.map(TimeRange::end_millis),
            types,
            notes,
        }
    }
}

fn explain(basis: Basis) -> &'static str {
    match basis {
        Basis::Start => "all since the program's start, as this is its first file",
        Basis::Previous => "the increase since the program's previous file",
        Basis::Later => "nothing, as a later file of the program has counted it",
        Basis::Itself => {
            "nothing, as the program's previous file was deleted or the increase is more than an upload may hold; \
             its next file counts from this one"
        }
    }
}
