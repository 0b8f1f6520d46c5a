//! Inlining, natively or through Grappler.

use pyo3::{prelude::*, types::PyBytes};
use tfedit_core::{
    Result, formats,
    graph::{self, NodeId},
    passes::inline::{self, KeptCall, Options, Report, grappler},
};

use crate::{
    args::{Many, Ref},
    body::Body,
    errors::Outcome,
    handle::Handle,
    tensors::share,
};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("MAX_INLINED_NODES", inline::MAX_NODES)?;
    module.add_class::<GrapplerTrip>()?;
    module.add_function(wrap_pyfunction!(inline_calls, module)?)
}

type ReportFields = (usize, Vec<(String, Option<String>, String, String)>);

fn fields(report: Report) -> ReportFields {
    let kept = report
        .kept
        .into_iter()
        .map(|KeptCall { node, function, callee, reason }| (node, function, callee, reason));
    (report.inlined, kept.collect())
}

fn fetched_nodes(outputs: &Many<Ref>, handle: &Handle, body: &mut graph::Body) -> Result<Vec<NodeId>> {
    outputs.0.iter().map(|output| Ok(output.target(handle, body)?.node())).collect()
}

#[pyfunction]
fn inline_calls(
    py: Python<'_>,
    body: &Body,
    calls: Option<Many<Ref>>,
    outputs: Many<Ref>,
    aggressive: bool,
    max_nodes: usize,
) -> Outcome<ReportFields> {
    let (handle, scope) = (&body.handle, body.handle.scope);
    handle.detached(py, |graph| {
        let body = graph.body_mut(scope)?;
        let calls = calls.map(|calls| calls.nodes(handle, body)).transpose()?;
        let options =
            Options { scope, calls, fetched: fetched_nodes(&outputs, handle, body)?, aggressive, max_nodes };
        Ok(fields(inline::inline(graph, &options)?))
    })
}

#[pyclass(frozen, module = "tfedit._core")]
struct GrapplerTrip {
    handle: Handle,
    trip: grappler::Trip,
    #[pyo3(get)]
    graph_def: Vec<u8>,
}

#[pymethods]
impl GrapplerTrip {
    #[new]
    fn new(
        py: Python<'_>,
        graph: &Body,
        outputs: Many<Ref>,
        aggressive: bool,
        max_nodes: usize,
        lower_control_flow: bool,
    ) -> Outcome<Self> {
        let handle = &graph.handle;
        handle.detached(py, |graph| {
            let fetched = fetched_nodes(&outputs, handle, graph.main_mut())?;
            let mut trip = grappler::Trip::prepare(
                graph,
                &Options { fetched, aggressive, max_nodes, ..Options::default() },
                lower_control_flow,
            )?;
            let graph_def = formats::encode(&mut trip.graph)?.to_vec()?;
            Ok(Self { handle: handle.clone(), trip, graph_def })
        })
    }

    #[getter]
    fn fetches(&self) -> Vec<String> {
        self.trip.fetches.clone()
    }

    fn finish(&self, py: Python<'_>, result: &Bound<'_, PyBytes>) -> Outcome<ReportFields> {
        let result = share(result)?;
        self.handle.detached(py, |graph| {
            Ok(fields(self.trip.finish(graph, formats::load_bytes(result, &Default::default())?)?))
        })
    }
}
