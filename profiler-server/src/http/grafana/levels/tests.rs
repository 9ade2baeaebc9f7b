use std::collections::BTreeMap;

use profiler_model::{Labels, Profile, ProfileType, TypeSelection};
use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::select,
    test_runner::RngSeed,
};

use super::*;

/// The self of each stack, root first.
type Stacks = BTreeMap<Vec<String>, u64>;

fn graph(stacks: &Stacks) -> FlameGraph {
    let mut profile = Profile::new();
    let series = profile.series(ProfileType::OnCpu, Labels::new());
    for (names, value) in stacks {
        let frames: Vec<_> =
            names.iter().map(|name| profile.frame(name, FrameKind::Native)).collect();
        let stack = profile.stack(frames);
        profile.add(series, stack, *value);
    }
    FlameGraph::new(&profile, &TypeSelection::OnCpu, &[])
}

/// Reads one side as a client does: a bar's parent is the one above that contains it.
fn decode(encoded: &querier::FlameGraph, sides: usize, side: usize) -> Stacks {
    let mut stacks = Stacks::new();
    // Each bar of the level above: its stack, and the span that its children must fill.
    let mut above: Vec<(Vec<String>, u64, u64)> = Vec::new();
    for (depth, level) in encoded.levels.iter().enumerate() {
        assert!(!level.values.is_empty() && level.values.len().is_multiple_of(3 * sides + 1));
        let (mut end, mut bars) = (0, Vec::new());
        for bar in level.values.chunks(3 * sides + 1) {
            let [gap, total, own] = [0, 1, 2].map(|field| bar[3 * side + field]);
            let start = end + gap;
            end = start + total;
            assert!(depth == 0 || bar.chunks_exact(3).any(|it| it[1] > 0), "a bar has no width");
            if total == 0 {
                assert_eq!(own, 0);
                continue;
            }
            let mut stack = Vec::new();
            if depth > 0 {
                let parent = above.iter_mut().find(|it| it.1 == start && end <= it.2).unwrap();
                parent.1 = end;
                stack.clone_from(&parent.0);
                stack.push(encoded.names[usize::try_from(bar[3 * sides]).unwrap()].clone());
            }
            if own > 0 {
                assert_eq!(stacks.insert(stack.clone(), own), None, "a stack comes twice");
            }
            bars.push((stack, start + own, end));
        }
        assert!(above.iter().all(|it| it.1 == it.2), "children do not fill their parent");
        above = bars;
    }
    assert!(above.iter().all(|it| it.1 == it.2), "a leaf is wider than its self");
    stacks
}

fn stacks() -> impl Strategy<Value = Stacks> {
    let name = select(&["a", "b", "c", "total", "", "Заказ; (1/2)"][..]).prop_map(str::to_owned);
    btree_map(vec(name, 1..7), prop_oneof![1..4_u64, 1..1_u64 << 56], 0..40)
}

fn values(encoded: &querier::FlameGraph) -> Vec<&[u64]> {
    encoded.levels.iter().map(|level| &level.values[..]).collect()
}

#[test]
fn a_known_graph_has_the_levels_that_grafana_draws_it_from() {
    let lines = [("a", 2), ("a;b", 4), ("a;c", 1), ("d", 1), ("d;b", 2)];
    let stacks = lines.map(|(stack, value)| (stack.split(';').map(str::to_owned).collect(), value));
    let encoded = of_graph(&graph(&Stacks::from(stacks)));
    assert_eq!(encoded.names, ["total", "a", "b", "c", "d"]);
    assert_eq!(
        values(&encoded),
        [&[0, 10, 0, 0][..], &[0, 7, 2, 1, 0, 3, 1, 4], &[2, 4, 4, 2, 0, 1, 1, 3, 1, 2, 2, 2]]
    );
    assert_eq!((encoded.total, encoded.max_self), (10, 4));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn levels_give_back_their_stacks(stacks in stacks()) {
        let encoded = of_graph(&graph(&stacks));
        prop_assert_eq!(&decode(&encoded, 1, 0), &stacks);
        prop_assert_eq!(values(&encoded)[0], [0, stacks.values().sum::<u64>(), 0, 0]);
        prop_assert_eq!(&encoded.names[0], "total");
        prop_assert_eq!(encoded.total, stacks.values().sum::<u64>());
        prop_assert_eq!(encoded.max_self, stacks.values().copied().max().unwrap_or(0));
    }

    #[test]
    fn each_side_of_a_diff_gives_back_its_stacks(left in stacks(), right in stacks()) {
        let encoded = of_diff(&Diff::new(&graph(&left), &graph(&right), None));
        prop_assert_eq!(&decode(&encoded, 2, 0), &left);
        prop_assert_eq!(&decode(&encoded, 2, 1), &right);
        let [left, right] = [left, right].map(|side| side.values().sum::<u64>());
        let totals = (encoded.left_ticks, encoded.right_ticks, encoded.total);
        prop_assert_eq!(totals, (Some(left), Some(right), left + right));
    }

    #[test]
    fn pruning_moves_a_stack_only_to_the_other_of_its_deepest_kept_frame(
        left in stacks(),
        right in stacks(),
        max_nodes in 2..30_usize,
    ) {
        let mut single = graph(&left);
        single.prune(max_nodes);
        let (single, diff) =
            (of_graph(&single), of_diff(&Diff::new(&graph(&left), &graph(&right), Some(max_nodes))));
        prop_assert!(values(&single).concat().len() <= 4 * max_nodes);
        prop_assert!(values(&diff).concat().len() <= 7 * max_nodes);

        let sides = [(decode(&single, 1, 0), &left), (decode(&diff, 2, 0), &left), (decode(&diff, 2, 1), &right)];
        for (found, stacks) in sides {
            let mut expected = Stacks::new();
            for (stack, value) in stacks {
                let is_kept = |depth: &usize| found.keys().any(|it| it.starts_with(&stack[..*depth]));
                let mut kept = stack[..(0..=stack.len()).rfind(is_kept).unwrap()].to_vec();
                kept.extend((kept.len() < stack.len()).then(|| "other".to_owned()));
                *expected.entry(kept).or_default() += value;
            }
            prop_assert_eq!(found, expected);
        }
    }
}
