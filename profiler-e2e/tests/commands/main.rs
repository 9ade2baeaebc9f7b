//! The agent's commands as a user meets them: output, exit status, signals and refusals.

mod manual;
mod metrics;
mod record;
mod refusals;
mod run;
