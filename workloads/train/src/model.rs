//! A trained classifier, and its file.

use std::collections::HashMap;

use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use serde::{Deserialize, Serialize};

use crate::{
    Architecture, Error, Matrix,
    csv::Columns,
    dataset::Scaling,
    loss,
    matrix::{read_values, write_values},
    pass::SCORING_BATCH,
};

const FORMAT: u32 = 1;
/// All metadata is under one key, since several would be written in a random order.
const KEY: &str = "jinni";
const MEAN: &str = "input.mean";
const SCALE: &str = "input.scale";

/// A trained classifier.
#[derive(Clone, Debug)]
pub struct Model<A> {
    pub(crate) architecture: A,
    pub(crate) parameters: Vec<Matrix>,
    pub(crate) scaling: Scaling,
    pub(crate) classes: Vec<String>,
    pub(crate) columns: Columns,
}

#[derive(Serialize, Deserialize)]
struct Description {
    format: u32,
    architecture: String,
    settings: serde_json::Value,
    classes: Vec<String>,
    columns: Columns,
}

impl<A: Architecture> Model<A> {
    /// The number of features in a row.
    pub fn features(&self) -> usize {
        self.scaling.mean.len()
    }

    /// The names of the classes.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The columns that it was trained on, for [`csv::read_like`](crate::csv::read_like).
    pub fn columns(&self) -> &Columns {
        &self.columns
    }

    /// Classifies rows of unscaled features, on this thread. Each result is an index into
    /// [`classes`](Self::classes). It panics if `values` are not whole rows.
    pub fn predict(&self, values: &[f32]) -> Vec<usize> {
        let features = self.features();
        assert!(values.len().is_multiple_of(features), "a row has {features} features");
        let (mut input, mut scores, mut scratch): (Matrix, Matrix, _) = Default::default();
        let mut classes = Vec::with_capacity(values.len() / features);
        for batch in values.chunks(SCORING_BATCH * features) {
            input.reshape(batch.len() / features, features);
            let rows = batch.chunks(features).zip(input.rows_mut());
            rows.for_each(|(row, scaled)| self.scaling.apply(row, scaled));
            self.architecture.forward(&self.parameters, &input, &mut scratch, &mut scores);
            classes.extend(scores.rows().map(loss::best));
        }
        classes
    }

    /// The model in the safetensors format. The same model always gives the same bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>, Error> {
        let description = Description {
            format: FORMAT,
            architecture: A::NAME.into(),
            settings: serde_json::to_value(&self.architecture).map_err(Error::unsavable)?,
            classes: self.classes.clone(),
            columns: self.columns.clone(),
        };
        let description = serde_json::to_string(&description).map_err(Error::unsavable)?;

        let mut tensors = HashMap::new();
        let own = self.architecture.tensors(self.features(), self.classes.len());
        let own = own.into_iter().zip(&self.parameters);
        let own = own.map(|(it, values)| (it.name, [it.rows, it.columns], &**values));
        let scaling = [(MEAN, &self.scaling.mean), (SCALE, &self.scaling.scale)];
        let scaling = scaling.map(|(name, values)| (name.into(), [1, values.len()], &**values));
        for (name, shape, values) in own.chain(scaling) {
            let mut bytes = Vec::new();
            write_values(values, &mut bytes);
            if tensors.insert(name.clone(), (shape, bytes)).is_some() {
                return Err(Error::unsavable(format!("two tensors are named {name:?}")));
            }
        }
        let views = tensors.iter().map(|(name, (shape, bytes))| {
            Ok((name, TensorView::new(Dtype::F32, shape.to_vec(), bytes)?))
        });
        let metadata = HashMap::from([(KEY.into(), description)]);
        let views = views.collect::<Result<Vec<_>, _>>();
        views.and_then(|it| safetensors::serialize(it, Some(metadata))).map_err(Error::unsavable)
    }
}

/// A model's file, whose architecture the reader may not know yet.
pub struct Saved {
    bytes: Vec<u8>,
    description: Description,
}

impl Saved {
    /// Reads what [`Model::to_bytes`] gave.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let (_, header) = SafeTensors::read_metadata(&bytes).map_err(Error::not_a_model)?;
        let text = header.metadata().as_ref().and_then(|metadata| metadata.get(KEY));
        let text = text.ok_or_else(|| Error::not_a_model("another program saved it"))?;
        let Version { format } = serde_json::from_str(text).map_err(Error::not_a_model)?;
        if format != FORMAT {
            return Err(Error::Format { found: format, known: FORMAT });
        }
        let description = serde_json::from_str(text).map_err(Error::not_a_model)?;
        Ok(Self { bytes, description })
    }

    /// The [`Architecture::NAME`] of the model.
    pub fn architecture(&self) -> &str {
        &self.description.architecture
    }

    /// The model, if it is of this architecture.
    pub fn into_model<A: Architecture>(self) -> Result<Model<A>, Error> {
        let Description { architecture, settings, classes, columns, .. } = self.description;
        if architecture != A::NAME {
            return Err(Error::OtherArchitecture(architecture));
        }
        let architecture: A = serde_json::from_value(settings).map_err(Error::not_a_model)?;
        let features = columns.feature_count().filter(|count| *count > 0 && !classes.is_empty());
        let features = features.ok_or_else(|| Error::not_a_model("its description is damaged"))?;

        let file = SafeTensors::deserialize(&self.bytes).map_err(Error::not_a_model)?;
        let read = |name: &str, rows, columns| {
            let view = file.tensor(name).map_err(Error::not_a_model)?;
            if view.dtype() != Dtype::F32 || view.shape() != [rows, columns] {
                return Err(Error::not_a_model(format!("{name} is not {rows}×{columns} of F32")));
            }
            let mut matrix = Matrix::zeros(rows, columns);
            read_values(view.data(), &mut matrix);
            Ok(matrix)
        };
        let (mean, scale) = (read(MEAN, 1, features)?.to_vec(), read(SCALE, 1, features)?.to_vec());
        let tensors = architecture.tensors(features, classes.len());
        let parameters = tensors.iter().map(|it| read(&it.name, it.rows, it.columns));
        let parameters = parameters.collect::<Result<_, _>>()?;
        Ok(Model { architecture, parameters, scaling: Scaling { mean, scale }, classes, columns })
    }
}
