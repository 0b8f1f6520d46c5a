//! What a graph knows of its model that its MetaGraph does not say, in a form that can be sent.

use std::sync::Arc;

use prost::Message;

use super::{Slot, Stored, drift::Drift, links::Links};
use crate::{
    Result,
    graph::{Graph, NodeId},
};

#[derive(Message)]
struct Memo {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Fact>,
    #[prost(string, repeated, tag = "2")]
    drifted_signatures: Vec<String>,
    #[prost(string, optional, tag = "3")]
    obstacle: Option<String>,
}

/// One entry of [`Links`].
#[derive(Message)]
struct Fact {
    #[prost(string, tag = "1")]
    node: String,
    /// The key and slice of each slot.
    #[prost(string, repeated, tag = "2")]
    place: Vec<String>,
    #[prost(string, optional, tag = "3")]
    restored_by: Option<String>,
    /// An object, and the port that stands for it.
    #[prost(uint32, repeated, tag = "4")]
    object: Vec<u32>,
}

impl Graph {
    pub fn memo(&self) -> Result<Vec<u8>> {
        let (Links { places, opaque, objects }, Drift { signatures, obstacle }) =
            (self.links()?, self.drift()?);
        let about = |id: NodeId| {
            self.main.exists(id).then(|| Fact { node: self.main.name(id).into(), ..Fact::default() })
        };
        let places = places.iter().flat_map(|(&id, places)| {
            places.iter().filter_map(move |stored| {
                let place =
                    stored.parts().into_iter().flat_map(|slot| [slot.key.clone(), slot.slice.clone()]);
                Some(Fact { place: place.collect(), ..about(id)? })
            })
        });
        let opaque =
            opaque.iter().filter_map(|(&id, op)| Some(Fact { restored_by: Some(op.clone()), ..about(id)? }));
        let objects =
            objects.iter().filter_map(|&(id, t)| Some(Fact { object: vec![id, t.port], ..about(t.node)? }));
        let nodes = places.chain(opaque).chain(objects).collect();
        Ok(Memo { nodes, drifted_signatures: signatures.into_iter().collect(), obstacle }.encode_to_vec())
    }

    /// Takes in the [`Self::memo`] of the graph whose MetaGraph this one was read from.
    pub fn recall(&mut self, memo: &[u8]) -> Result<()> {
        let (memo, mut links) = (Memo::decode(memo)?, Links::default());
        for fact in memo.nodes {
            let id = self.main.get(&fact.node)?;
            let mut slots =
                fact.place.chunks_exact(2).map(|pair| Slot { key: pair[0].clone(), slice: pair[1].clone() });
            let stored = slots.next().map(|first| match slots.next() {
                Some(values) => Stored::Table { keys: first, values },
                None => Stored::Variable(first),
            });
            stored.into_iter().for_each(|stored| links.places.entry(id).or_default().push(stored));
            links.opaque.extend(fact.restored_by.map(|op| (id, op)));
            if let [object, port] = fact.object[..] {
                links.objects.push((object, id.output(port)));
            }
        }
        // The MetaGraph may lack a saver for some values, so it is not to be written as it was read.
        let model = self.model_mut();
        model.links = Ok(Arc::new(links)).into();
        model.drift =
            Drift { signatures: memo.drifted_signatures.into_iter().collect(), obstacle: memo.obstacle };
        Ok(())
    }
}
