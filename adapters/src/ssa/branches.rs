//! Regions of several blocks. Each block is translated inside the one that dominates it.

use petgraph::algo::dominators;
use petgraph::graph::{DiGraph, NodeIndex};

use super::{Block, Dialects, Importer};
use crate::ir::deep;

struct Flow<'b> {
    blocks: &'b [Block],
    /// By block: those that it is the nearest to dominate, and how many edges lead to it.
    dominated: Vec<Vec<usize>>,
    entries: Vec<usize>,
}

impl Importer<'_> {
    /// Translates the blocks that the first one leads to.
    pub fn region(&mut self, blocks: &[Block], dialects: &mut dyn Dialects) {
        if blocks.len() <= 1 {
            return blocks.iter().for_each(|only| _ = self.block(only, dialects));
        }
        let mut flow = Flow { blocks, dominated: vec![Vec::new(); blocks.len()], entries: vec![0; blocks.len()] };
        let mut graph = DiGraph::<(), ()>::new();
        let nodes: Vec<NodeIndex> = blocks.iter().map(|_| graph.add_node(())).collect();
        for (from, block) in nodes.iter().zip(blocks) {
            for &to in block.ops.iter().flat_map(|op| &op.successors) {
                graph.add_edge(*from, nodes[to], ());
                flow.entries[to] += 1;
            }
        }
        let dominators = dominators::simple_fast(&graph, nodes[0]);
        for (at, parent) in nodes.iter().filter_map(|&node| Some((node.index(), dominators.immediate_dominator(node)?)))
        {
            flow.dominated[parent.index()].push(at);
        }
        self.dominated(&flow, 0, dialects);
    }

    /// A block with one way in knows that way's condition and values. Of any other, nothing is known.
    fn dominated(&mut self, flow: &Flow, at: usize, dialects: &mut dyn Dialects) {
        self.block(&flow.blocks[at], dialects);
        let Some(last) = flow.blocks[at].ops.last() else { return };
        for &next in &flow.dominated[at] {
            let way = last.successors.iter().position(|&to| to == next).filter(|_| flow.entries[next] == 1);
            let arguments = &flow.blocks[next].arguments;
            match (&last.name[..], way) {
                ("cf.br", Some(_)) => {
                    self.forward(arguments, &last.operands);
                    return deep(|| self.dominated(flow, next, dialects));
                }
                ("cf.cond_br", Some(way)) => {
                    let condition = self.get(last.operands[0]);
                    let taken = if way == 0 { condition } else { self.p.not(condition) };
                    self.p.open_if(taken);
                    self.forward(arguments, last.segment(1 + way));
                }
                _ => self.p.open_maybe(),
            }
            deep(|| self.dominated(flow, next, dialects));
            self.p.close();
        }
    }
}
