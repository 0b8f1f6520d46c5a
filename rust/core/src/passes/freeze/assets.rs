//! Putting the contents of asset files in the place of their paths.

use bytes::Bytes;

use super::{
    Freezer,
    flow::{Access, Resource, follow},
    vocabulary::Layout,
};
use crate::{
    Error, Result, bail,
    graph::{Link, Scope},
    tensor::{DType, Tensor},
};

const FROM_TEXT_FILE: [&str; 2] = ["InitializeTableFromTextFile", "InitializeTableFromTextFileV2"];

impl Freezer<'_> {
    pub(super) fn embed_assets(&mut self) -> Result<()> {
        if self.assets.keys().any(|&id| self.graph.main().exists(id)) {
            let (strings, tables) = (follow(&self.graph, |dtype| dtype == DType::STRING)?, self.resources()?);
            for path in strings
                .iter()
                .filter(|path| path.main_sources().any(|id| self.assets.contains_key(&id)))
                .collect::<Vec<_>>()
            {
                self.embed(path, &tables)?;
            }
        }
        for scope in self.graph.scopes() {
            let body = self.graph.body(scope)?;
            if let Some(&id) = body.with_ops(&FROM_TEXT_FILE).first() {
                bail!(
                    Invalid,
                    "{} fills a table from a file that is not among the model's assets, so it cannot be embedded",
                    body.describe(id)
                );
            }
        }
        Ok(())
    }

    fn embed(&mut self, path: &Resource, tables: &[Resource]) -> Result<()> {
        let mut files = Vec::new();
        for (scope, id) in path.source_sites() {
            let (name, file) = match self.assets.get(&id).filter(|_| scope == Scope::Main) {
                Some((name, Some(file))) => (name, file),
                Some((name, None)) => bail!(
                    NotFound,
                    "the asset '{name}' is missing, as the model was not read from its folder"
                ),
                None => bail!(
                    Invalid,
                    "{} may stand in for an asset's path, so that cannot be embedded",
                    self.graph.body(scope)?.describe(id)
                ),
            };
            files.push((
                id,
                name.clone(),
                Bytes::from(std::fs::read(file).map_err(|cause| Error::io(file, cause))?),
            ));
        }
        for access in &path.accesses {
            let (body, (_, name, contents)) = (self.graph.body_mut(access.scope)?, &files[0]);
            match body.op(access.node) {
                "ReadFile" => body.become_identity(access.node, 0, DType::STRING)?,
                op if FROM_TEXT_FILE.contains(&op) && files.len() == 1 => {
                    self.embed_vocabulary(access, contents, tables)
                        .map_err(|error| error.within(format_args!("the asset '{name}'")))?;
                }
                _ => bail!(
                    Invalid,
                    "{} takes the path of the asset '{name}' and not its contents, so that cannot be embedded",
                    body.describe(access.node)
                ),
            }
        }
        // Where only tables were filled from it, the path may still be passed to a function.
        let is_read = path
            .accesses
            .iter()
            .any(|access| self.graph.body(access.scope).is_ok_and(|body| body.op(access.node) == "Identity"));
        for (id, _, contents) in files.into_iter().filter(|_| is_read) {
            self.graph.main_mut().become_constant(id, Tensor::from_strings(Vec::new(), vec![contents])?)?;
        }
        Ok(())
    }

    fn embed_vocabulary(&mut self, access: &Access, contents: &Bytes, tables: &[Resource]) -> Result<()> {
        let table =
            tables.iter().find(|table| table.accesses.iter().any(|other| other.site() == access.site()));
        let Some((scope, source)) = table.map(|table| table.sources[0]) else {
            bail!(Invalid, "{} is not given a table", self.graph.body(access.scope)?.describe(access.node));
        };
        let dtypes = self.graph.body(scope)?.table_dtypes(source.node);
        let body = self.graph.body_mut(access.scope)?;
        let [keys, values] = Layout::of(body, access.node).read(contents, dtypes)?;
        let (id, path) = (access.node, body.link(access.edge));
        body.unlink(access.edge);
        if let (Link::Data(path), true) = (path, body.is_in_control_flow(id)) {
            body.wait_for_tensor(id, path)?;
        }
        body.become_import(id, id, keys, values)
    }
}
