//! Learning, repeating and saving.

use jinni::Grid;
use jinni_train::{
    Architecture, Dataset, Error, Matrix, Mlp, Options, Saved, Softmax, Tensor, gradient_error,
    train,
};

/// The class is whether two features are on the same side of their middles, which no line tells.
/// Their scales are far apart, and a third feature is constant.
fn chequer(rows: usize) -> Dataset {
    let mut random = fastrand::Rng::with_seed(1);
    let points = Vec::from_iter((0..rows).map(|_| (random.f32() - 0.5, random.f32() - 0.5)));
    let values = points.iter().flat_map(|(x, y)| [5e4 + 1e3 * x, 1e-3 * y, 7.0]).collect();
    let labels = points.iter().map(|(x, y)| u32::from(x * y > 0.0)).collect();
    Dataset::new(values, labels, vec!["unlike".into(), "alike".into()]).unwrap()
}

fn epochs(epochs: usize) -> Options {
    Options { epochs, ..Options::default() }
}

#[tokio::test]
async fn a_perceptron_learns_what_is_not_linear_and_predicts_from_its_file() {
    let (grid, data) = (Grid::local().await.unwrap(), chequer(2000));
    let mut heard = Vec::new();
    let hear = |it: &jinni_train::Epoch| heard.push((it.epoch, it.test_accuracy.is_some()));
    let (model, report) = train(&grid, Mlp::default(), &data, &epochs(10), hear).await.unwrap();
    assert_eq!(heard, Vec::from_iter((1..=10).map(|epoch| (epoch, true))));
    assert_eq!((report.train_rows, report.test_rows, report.blocks), (1600, 400, 4));
    assert!(report.test_accuracy.unwrap() > 0.96, "{report:?}");
    assert!(report.epochs[9].train_loss < report.epochs[0].train_loss / 3.0);

    let saved = || Saved::from_bytes(model.to_bytes().unwrap()).unwrap();
    let loaded = saved().into_model::<Mlp>().unwrap();
    assert_eq!(loaded.predict(&[50_300.0, 3e-4, 7.0, 50_300.0, -3e-4, 99.0]), [1, 0]);
    assert_eq!(loaded.to_bytes().unwrap(), model.to_bytes().unwrap());
    assert!(matches!(saved().into_model::<Softmax>(), Err(Error::OtherArchitecture(_))));

    let (_, linear) = train(&grid, Softmax, &data, &epochs(10), |_| {}).await.unwrap();
    assert!(linear.test_accuracy.unwrap() < 0.7);
}

#[tokio::test]
async fn the_seed_alone_decides_the_model() {
    let (grid, data) = (Grid::local().await.unwrap(), chequer(1500));
    let fit = async |grid: &Grid, seed| {
        let options = Options { seed, ..epochs(2) };
        train(grid, Mlp::default(), &data, &options, |_| {}).await.unwrap().0.to_bytes().unwrap()
    };
    let one_at_a_time = grid.cores(grid.slots() as _);
    assert_eq!(fit(&grid, 1).await, fit(&one_at_a_time, 1).await);
    assert_ne!(fit(&grid, 1).await, fit(&grid, 2).await);
}

#[tokio::test]
async fn held_out_rows_are_never_learned_from() {
    // Noise can only be memorised, so any skill on the test split would be a leak.
    let mut random = fastrand::Rng::with_seed(1);
    let values = Vec::from_iter((0..400 * 60).map(|_| random.f32()));
    let labels = Vec::from_iter((0..400).map(|row| row % 2));
    let data = Dataset::new(values, labels, vec!["a".into(), "b".into()]).unwrap();
    let (grid, options) =
        (Grid::local().await.unwrap(), Options { test_fraction: 0.5, ..epochs(15) });
    let (_, report) = train(&grid, Mlp::default(), &data, &options, |_| {}).await.unwrap();
    assert!(report.epochs[14].train_accuracy > 0.95 && report.test_accuracy.unwrap() < 0.62);

    let options = Options { test_fraction: 0.0, ..epochs(1) };
    let (_, report) = train(&grid, Softmax, &data, &options, |_| {}).await.unwrap();
    assert_eq!((report.train_rows, report.test_accuracy, report.epochs.len()), (400, None, 1));
}

/// Softmax regression with its gradients multiplied.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Mistaken(f32);

jinni_train::register!(Mistaken);

impl Architecture for Mistaken {
    const NAME: &'static str = "mistaken";
    type Scratch = ();

    fn tensors(&self, features: usize, classes: usize) -> Vec<Tensor> {
        Softmax.tensors(features, classes)
    }

    fn forward(&self, parameters: &[Matrix], input: &Matrix, _: &mut (), scores: &mut Matrix) {
        Softmax.forward(parameters, input, &mut (), scores);
    }

    fn backward(
        &self,
        _: &[Matrix],
        input: &Matrix,
        _: &mut (),
        slopes: &Matrix,
        out: &mut [Matrix],
    ) {
        jinni_train::dense::backward(input, slopes, out);
        out[0].iter_mut().for_each(|gradient| *gradient *= self.0);
    }
}

#[test]
fn a_wrong_gradient_is_found_out() {
    let agrees = [1.0, 1.1, f32::NAN].map(|factor| gradient_error(&Mistaken(factor)) < 0.02);
    assert_eq!(agrees, [true, false, false]);
}

#[tokio::test]
async fn what_cannot_be_learned_is_an_error() {
    let (grid, data) = (Grid::local().await.unwrap(), chequer(100));
    let diverged = train(&grid, Mistaken(f32::NAN), &data, &epochs(3), |_| {}).await;
    assert!(matches!(diverged, Err(Error::Diverged { epoch: 1 })));

    let fit = async |hidden, data: &Dataset, options| {
        train(&grid, Mlp { hidden: vec![hidden] }, data, &options, |_| {}).await.unwrap_err()
    };
    assert!(matches!(fit(8, &data, epochs(0)).await, Error::Option(_)));
    assert!(matches!(fit(0, &data, epochs(1)).await, Error::ModelSize));
    assert!(matches!(fit(usize::MAX, &data, epochs(1)).await, Error::ModelSize));
    let rows = |labels| Dataset::new(vec![1.0, 2.0], labels, vec!["a".into(), "b".into()]);
    assert!(matches!(
        fit(8, &rows(vec![0, 1]).unwrap(), epochs(1)).await,
        Error::TooFewRows { .. }
    ));
    assert!(matches!(fit(8, &rows(vec![1, 1]).unwrap(), epochs(1)).await, Error::OneClass));
    let prices = Dataset::new(vec![1.0; 50], (0..50).collect(), vec![String::new(); 50]).unwrap();
    assert!(matches!(fit(8, &prices, epochs(1)).await, Error::Measurements { .. }));
    assert!(matches!(rows(vec![0, 2]), Err(Error::Example { index: 1 })));
    assert!(matches!(rows(vec![]), Err(Error::Shape { .. })));
}

#[tokio::test]
async fn a_damaged_or_newer_file_is_refused() {
    let (grid, mlp) = (Grid::local().await.unwrap(), Mlp { hidden: vec![8] });
    let (model, _) = train(&grid, mlp, &chequer(100), &epochs(1), |_| {}).await.unwrap();
    let bytes = model.to_bytes().unwrap();
    let load = |bytes| Saved::from_bytes(bytes).and_then(Saved::into_model::<Mlp>).unwrap_err();
    let edit = |from: &str, to: &str| {
        let at = bytes.windows(from.len()).position(|it| it == from.as_bytes()).unwrap();
        [&bytes[..at], to.as_bytes(), &bytes[at + from.len()..]].concat()
    };
    assert!(matches!(load(edit(r#"format\":1"#, r#"format\":2"#)), Error::Format { found: 2, .. }));
    for damaged in [
        vec![],
        bytes[..bytes.len() - 1].into(),
        edit(":[8]}", ":[9]}"),
        edit(r#"label\":3"#, r#"label\":7"#),
    ] {
        assert!(matches!(load(damaged), Error::NotAModel(_)));
    }
    jinni_mangle::bytes(&[&bytes], 5000, |bytes| {
        let model = Saved::from_bytes(bytes.into()).and_then(Saved::into_model::<Mlp>);
        model.map(|model| model.predict(&vec![1.0; model.features()])).is_ok()
    });
}
