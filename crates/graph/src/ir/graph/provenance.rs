//! What a model's file says about the model itself.

/// Where a model comes from, as its file says. A text that the file leaves out is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Provenance {
    /// The tool that wrote the file, such as `pytorch`.
    pub producer: String,
    /// That tool's version.
    pub producer_version: String,
    /// The model's namespace, such as `org.example`.
    pub domain: String,
    /// The version that the model's author gave it.
    pub version: Option<i64>,
    /// The model's documentation.
    pub description: String,
    /// The name of the main graph.
    pub graph_name: String,
    /// The main graph's documentation.
    pub graph_description: String,
}
