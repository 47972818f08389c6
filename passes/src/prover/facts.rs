//! What is known at each point of a kernel, and which of it bears on a goal.

use petgraph::graph::{NodeIndex, UnGraph};
use petgraph::visit::Bfs;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Node, Term, Terms};

/// How far back a query looks, and how many terms of one fact it reads.
const MAX_FACTS: usize = 2048;
const MAX_TERMS: usize = 2048;

/// A list of facts. Contexts share their tails, so one stays valid and cheap to keep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Context(u32);

#[derive(Default)]
pub struct Facts {
    /// For each context but the empty one, its newest fact and the rest.
    links: Vec<(Term, Context)>,
    interned: FxHashMap<(Term, Context), Context>,
    unknowns: FxHashMap<Term, SmallVec<[Term; 6]>>,
}

/// The facts of a context, sorted by how they bear on a goal.
pub struct Relevance {
    /// Those that speak of the goal's unknowns alone.
    pub direct: Vec<Term>,
    /// Those that a chain of shared unknowns leads to, nearest first.
    pub connected: Vec<Term>,
    pub unrelated: Vec<Term>,
}

impl Facts {
    pub fn add(&mut self, terms: &Terms, mut context: Context, fact: Term) -> Context {
        let mut pending = SmallVec::<[Term; 8]>::from_slice(&[fact]);
        // A shared conjunct could otherwise be visited an exponential number of times.
        for _ in 0..MAX_TERMS {
            let Some(next) = pending.pop() else { break };
            if let Node::And(a, b) = terms.node(next) {
                pending.extend([b, a]);
            } else if terms.range(next).lo == 0 {
                let fresh = Context(self.links.len() as u32 + 1);
                let extended = *self.interned.entry((next, context)).or_insert(fresh);
                if extended == fresh {
                    self.links.push((next, context));
                }
                context = extended;
            }
        }
        context
    }

    pub fn split(&self, context: Context) -> Option<(Term, Context)> {
        self.links.get((context.0 as usize).checked_sub(1)?).copied()
    }

    /// The facts of `context` that its tail `since` lacks, newest first.
    pub fn since(&self, context: Context, since: Context) -> impl Iterator<Item = Term> {
        let link = move |context| if context == since { None } else { self.split(context) };
        std::iter::successors(link(context), move |&(_, rest)| link(rest)).map(|(fact, _)| fact)
    }

    /// The newest facts, with the invariants of loops spelled out.
    pub fn recent(&self, terms: &Terms, context: Context) -> impl Iterator<Item = Term> {
        self.since(context, Context::default()).take(MAX_FACTS).flat_map(|fact| match terms.node(fact) {
            Node::Deferred(_) => terms.operands(fact),
            _ => SmallVec::from_slice(&[fact]),
        })
    }

    fn unknowns(&mut self, terms: &Terms, term: Term) -> &[Term] {
        let find = || terms.subterms(&[term], MAX_TERMS).into_iter().filter(|&part| terms.is_unknown(part)).collect();
        self.unknowns.entry(term).or_insert_with(find)
    }

    pub fn relevance(&mut self, terms: &Terms, goal: Term, facts: &[Term]) -> Relevance {
        // The goal is node 0 and the facts follow. Each has an edge to each of its unknowns.
        let mut graph = UnGraph::<(), ()>::with_capacity(facts.len() * 2 + 4, facts.len() * 3 + 4);
        let statements: Vec<NodeIndex> = (0..=facts.len()).map(|_| graph.add_node(())).collect();
        let mut nodes = FxHashMap::default();
        let mut direct = Vec::new();
        let own: SmallVec<[Term; 6]> = self.unknowns(terms, goal).into();
        // Neighbours are visited last edge first, which should be the newest fact.
        for (&term, &statement) in [goal].iter().chain(facts).zip(&statements).collect::<Vec<_>>().into_iter().rev() {
            let unknowns = self.unknowns(terms, term);
            for &unknown in unknowns {
                let node = *nodes.entry(unknown).or_insert_with(|| graph.add_node(()));
                graph.add_edge(statement, node, ());
            }
            if statement != statements[0] && unknowns.iter().all(|unknown| own.contains(unknown)) {
                direct.push(term);
            }
        }
        direct.reverse();
        let mut search = Bfs::new(&graph, statements[0]);
        let reached = std::iter::from_fn(|| search.next(&graph));
        let connected = reached.filter_map(|node| facts.get(node.index().checked_sub(1)?).copied()).collect();
        let is_unrelated = |&(at, _): &(usize, &Term)| !search.discovered.contains(at + 1);
        let unrelated = facts.iter().enumerate().filter(is_unrelated).map(|(_, &fact)| fact).collect();
        Relevance { direct, connected, unrelated }
    }
}
