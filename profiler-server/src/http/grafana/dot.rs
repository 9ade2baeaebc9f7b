//! A call graph in Graphviz's DOT, with a box for each function and an arrow for each pair that calls.

use std::{cmp::Reverse, collections::BTreeMap, fmt::Write};

use profiler_model::{FlameGraph, TypeId, format::Nanoseconds};

use super::levels;

#[derive(Clone, Copy, Default)]
struct Function {
    own: u64,
    total: u64,
}

/// Draws the functions with the largest totals.
pub fn render(graph: &FlameGraph, type_id: &TypeId, max_functions: usize) -> String {
    let (functions, calls) = sum(graph);
    let mut shown: Vec<usize> =
        (0..functions.len()).filter(|&it| functions[it].total > 0).collect();
    shown.sort_by_key(|&it| (Reverse(functions[it].total), &graph.frames()[it]));
    shown.truncate(max_functions);
    let boxes: BTreeMap<usize, usize> = shown.iter().copied().zip(1..).collect();

    let amount = |value: u64| match type_id.sample_unit() {
        _ if value == 0 => "0".to_owned(),
        "nanoseconds" => Nanoseconds(value).to_string(),
        unit => format!("{value} {}", escape(unit)),
    };
    let percent = |value: u64| (value as f64 / graph.total().max(1) as f64 * 1e4).round() / 100.0;
    let share = |value| format!("{} ({}%)", amount(value), percent(value));

    // Clients recognise an empty graph by this sentence of pprof's.
    let accounted = shown.iter().map(|&it| functions[it].own).sum();
    let mut dot = format!(
        "digraph profile {{\nlabel=\"{}\\nShowing nodes accounting for {}, {}% of {} total\"\nnode [shape=box]\n",
        escape(type_id.as_str()),
        amount(accounted),
        percent(accounted),
        amount(graph.total()),
    );
    for frame in &shown {
        let Function { own, total } = functions[*frame];
        let name = escape(&levels::name(&graph.frames()[*frame]));
        _ = writeln!(
            dot,
            "N{} [label=\"{name}\\n{}\\nof {}\"]",
            boxes[frame],
            share(own),
            share(total)
        );
    }
    // Frames are numbered in the order of their storing, and the same graph must always read the same.
    let arrows = calls.into_iter().filter_map(|((caller, callee), value)| {
        Some((boxes.get(&caller).zip(boxes.get(&callee))?, value))
    });
    for ((from, to), value) in arrows.collect::<BTreeMap<_, _>>() {
        _ = writeln!(dot, "N{from} -> N{to} [label=\"{}\"]", amount(value));
    }
    dot + "}\n"
}

/// Sums by frame, and by pair of frames. What a stack holds twice counts once.
fn sum(graph: &FlameGraph) -> (Vec<Function>, BTreeMap<(usize, usize), u64>) {
    let mut functions = vec![Function::default(); graph.frames().len()];
    let mut calls = BTreeMap::new();
    // Depth first, a node lies within the last one counted for its key exactly if it starts before that one's end.
    let (mut function_ends, mut call_ends) = (vec![0; functions.len()], BTreeMap::new());
    let mut start = 0;
    for node in &graph.nodes()[1..] {
        functions[node.frame].own += node.self_time;
        if start >= function_ends[node.frame] {
            functions[node.frame].total += node.total;
            function_ends[node.frame] = start + node.total;
        }
        if let Some(parent) = node.parent.filter(|&parent| parent > 0) {
            let call = (graph.nodes()[parent].frame, node.frame);
            let end = call_ends.entry(call).or_default();
            if start >= *end {
                *calls.entry(call).or_default() += node.total;
                *end = start + node.total;
            }
        }
        start += node.self_time;
    }
    (functions, calls)
}

fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace(char::is_control, " ")
}
