//! A list that only grows, and whose clones share its memory.

use std::{ops::Index, sync::Arc};

/// A clone costs a pointer for each page, and the next push a copy of the last page.
#[derive(Clone)]
pub struct Paged<T> {
    pages: Vec<Arc<Vec<T>>>,
    len: usize,
}

const PAGE: usize = 1 << 13;

impl<T> Default for Paged<T> {
    fn default() -> Self {
        Self { pages: Vec::new(), len: 0 }
    }
}

impl<T: Clone> Paged<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, index: usize) -> Option<&T> {
        self.pages.get(index / PAGE)?.get(index % PAGE)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.pages.iter().flat_map(|page| page.iter())
    }

    pub fn extend(&mut self, mut items: &[T]) {
        while !items.is_empty() {
            if self.len.is_multiple_of(PAGE) {
                self.pages.push(Arc::default());
            }
            let fitting;
            (fitting, items) = items.split_at(items.len().min(PAGE - self.len % PAGE));
            Arc::make_mut(&mut self.pages[self.len / PAGE]).extend_from_slice(fitting);
            self.len += fitting.len();
        }
    }
}

impl<T> Index<usize> for Paged<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        &self.pages[index / PAGE][index % PAGE]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_keeps_what_it_had_while_the_list_grows_across_pages() {
        let (all, mut list) = ((0..3 * PAGE).collect::<Vec<_>>(), Paged::default());
        list.extend(&all[..PAGE + 5]);
        let clone = list.clone();
        list.extend(&all[PAGE + 5..]);
        assert!(list.iter().eq(&all) && clone.iter().eq(&all[..PAGE + 5]));
        assert_eq!((list[2 * PAGE], clone.get(PAGE + 5)), (2 * PAGE, None));
    }
}
