//! The trait through which a kind of network plugs in.

use jinni::Task;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Matrix, loss,
    pass::{Outcome, Pass},
};

/// A kind of network: a function from features to one score for each class.
///
/// The value holds its settings, such as the sizes of layers, and travels to hosts and into the
/// saved file. The trainer owns the parameters, applies softmax and cross-entropy to the scores,
/// and optimises. Name each implementation in [`register!`](crate::register).
pub trait Architecture: Clone + Serialize + DeserializeOwned + Registered + 'static {
    /// Marks a saved model as this architecture's.
    const NAME: &'static str;

    /// What `forward` leaves for `backward`, and buffers to reuse. One value serves many batches.
    type Scratch: Default;

    /// The parameters, in the order in which the other methods get them.
    fn tensors(&self, features: usize, classes: usize) -> Vec<Tensor>;

    /// Sets `scores` to a row for each row of `input`, with a column for each class.
    fn forward(
        &self,
        parameters: &[Matrix],
        input: &Matrix,
        scratch: &mut Self::Scratch,
        scores: &mut Matrix,
    );

    /// Overwrites `gradients` with the derivatives of the loss by each parameter. `slopes` are its
    /// derivatives by the scores that `forward` has just given for this `input`.
    fn backward(
        &self,
        parameters: &[Matrix],
        input: &Matrix,
        scratch: &mut Self::Scratch,
        slopes: &Matrix,
        gradients: &mut [Matrix],
    );
}

/// One matrix of parameters.
#[derive(Clone, Debug)]
pub struct Tensor {
    /// Its name in the saved file.
    pub name: String,
    /// The number of rows.
    pub rows: usize,
    /// The number of columns.
    pub columns: usize,
    /// Its first values are drawn evenly from `-spread` to `spread`.
    pub spread: f32,
}

impl Tensor {
    pub(crate) fn zeros(&self) -> Matrix {
        Matrix::zeros(self.rows, self.columns)
    }

    pub(crate) fn random(&self, random: &mut fastrand::Rng) -> Matrix {
        let mut matrix = self.zeros();
        matrix.fill_with(|| (2.0 * random.f32() - 1.0) * self.spread);
        matrix
    }
}

/// What [`register!`](crate::register) implements.
#[diagnostic::on_unimplemented(
    message = "hosts would not find the architecture `{Self}`",
    note = "add `jinni_train::register!({Self});`"
)]
pub trait Registered: Sized {
    /// A task cannot be generic, so each architecture has one of its own.
    #[doc(hidden)]
    type Task: Task<Output = Outcome> + From<Pass<Self>> + Send;
}

/// Lets hosts train an [`Architecture`]: `jinni_train::register!(MyNetwork);`.
///
/// The crate that uses it must depend on `jinni`, and on `serde` with `derive`.
#[macro_export]
macro_rules! register {
    ($architecture:ty) => {
        const _: () = {
            use $crate::__private::{Outcome, Pass, Registered};

            // The parameter puts the architecture in the task's name, which must be unique.
            #[derive(::serde::Serialize, ::serde::Deserialize)]
            pub struct Training<A>(Pass<A>);

            impl<A> From<Pass<A>> for Training<A> {
                fn from(pass: Pass<A>) -> Self {
                    Self(pass)
                }
            }

            impl Registered for $architecture {
                type Task = Training<$architecture>;
            }

            #[::jinni::task]
            impl ::jinni::Task for Training<$architecture> {
                type Output = Outcome;

                async fn execute(self, cx: ::jinni::TaskContext) -> ::jinni::TaskResult<Outcome> {
                    self.0.run(cx).await
                }
            }
        };
    };
}

/// Checks an architecture's `backward` against finite differences of its `forward`, on a small
/// random batch. It returns the largest relative error of any tensor: under 0.02 if they agree.
pub fn gradient_error<A: Architecture>(architecture: &A) -> f32 {
    const STEP: f32 = 1e-3;
    const MOST_PROBES: usize = 64;
    let (features, labels) = (5, [0, 2, 1, 2]);
    let mut random = fastrand::Rng::with_seed(0);
    let mut draw = |rows, columns| {
        Tensor { name: String::new(), rows, columns, spread: 0.7 }.random(&mut random)
    };
    let input = draw(labels.len(), features);
    let tensors = architecture.tensors(features, 3);
    let mut parameters = Vec::from_iter(tensors.iter().map(|it| draw(it.rows, it.columns)));
    // Not zeros, so that a `backward` that adds to them is found out.
    let mut gradients = parameters.clone();

    let (mut scratch, mut scores) = (A::Scratch::default(), Matrix::default());
    architecture.forward(&parameters, &input, &mut scratch, &mut scores);
    loss::turn_into_slopes(&mut scores, &labels);
    architecture.backward(&parameters, &input, &mut scratch, &scores, &mut gradients);

    let mut worst = 0.0_f32;
    for (tensor, gradient) in gradients.iter().enumerate() {
        let (mut error, mut size) = (0.0, f32::MIN_POSITIVE);
        for index in (0..gradient.len()).step_by(gradient.len() / MOST_PROBES + 1) {
            let value = parameters[tensor][index];
            let [below, above, at] = [value - STEP, value + STEP, value].map(|moved| {
                parameters[tensor][index] = moved;
                architecture.forward(&parameters, &input, &mut scratch, &mut scores);
                loss::turn_into_probabilities(&mut scores, &labels).mean_loss() as f32
            });
            // At a kink, such as ReLU's, any slope between those on its two sides is right.
            let (left, right) = ((at - below) / STEP, (above - at) / STEP);
            let nearest = gradient[index].max(left.min(right)).min(left.max(right));
            error += (nearest - gradient[index]).abs();
            size += nearest.abs().max(gradient[index].abs());
        }
        worst = std::cmp::max_by(worst, (error / size).abs(), f32::total_cmp);
    }
    worst
}
