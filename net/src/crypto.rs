//! The algorithms of every connection, which are aws-lc's, with secrets drawn from the kernel.
//!
//! aws-lc's own generator first gathers timing jitter for 20 ms, which is five times what the rest
//! of a short command takes. Ed25519 and AES-GCM draw nothing, so keys are all that need it.

use std::sync::Arc;

use aws_lc_rs::{agreement, signature::Ed25519KeyPair};
use rustls::{
    NamedGroup, PeerMisbehaved,
    crypto::{
        ActiveKeyExchange, CryptoProvider, GetRandomFailed, SecureRandom, SharedSecret,
        SupportedKxGroup,
        aws_lc_rs::{cipher_suite::TLS13_AES_128_GCM_SHA256, default_provider},
    },
};

/// Passed explicitly, so that a user's program may install any other provider as its default.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider {
        cipher_suites: vec![TLS13_AES_128_GCM_SHA256],
        kx_groups: vec![&X25519],
        secure_random: &Kernel,
        ..default_provider()
    })
}

/// A new Ed25519 key, as PKCS #8.
pub(crate) fn new_signing_key() -> Option<Vec<u8>> {
    let key = Ed25519KeyPair::from_seed_unchecked(&seed().ok()?).ok()?;
    Some(key.to_pkcs8().ok()?.as_ref().to_vec())
}

/// On both curves, any 32 random bytes are a private key.
fn seed() -> Result<[u8; 32], GetRandomFailed> {
    let mut seed = [0; 32];
    Kernel.fill(&mut seed).map(|()| seed)
}

#[derive(Debug)]
struct Kernel;

impl SecureRandom for Kernel {
    fn fill(&self, bytes: &mut [u8]) -> Result<(), GetRandomFailed> {
        getrandom::fill(bytes).map_err(|_| GetRandomFailed)
    }
}

#[derive(Debug)]
struct X25519;

struct Exchange(agreement::PrivateKey, agreement::PublicKey);

impl SupportedKxGroup for X25519 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, rustls::Error> {
        let secret = agreement::PrivateKey::from_private_key(&agreement::X25519, &seed()?);
        let secret = secret.map_err(|_| GetRandomFailed)?;
        let public = secret.compute_public_key().map_err(|_| GetRandomFailed)?;
        Ok(Box::new(Exchange(secret, public)))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::X25519
    }
}

impl ActiveKeyExchange for Exchange {
    fn complete(self: Box<Self>, theirs: &[u8]) -> Result<SharedSecret, rustls::Error> {
        let refusal = PeerMisbehaved::InvalidKeyShare.into();
        // aws-lc would also read a key in DER, which TLS does not allow.
        if theirs.len() != self.pub_key().len() {
            return Err(refusal);
        }
        let theirs = agreement::UnparsedPublicKey::new(&agreement::X25519, theirs);
        agreement::agree(&self.0, theirs, refusal, |secret| Ok(secret.into()))
    }

    fn pub_key(&self) -> &[u8] {
        self.1.as_ref()
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::X25519
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exchange_agrees_with_the_stock_one_and_never_repeats_a_key() {
        let stock = rustls::crypto::aws_lc_rs::kx_group::X25519.start().unwrap();
        let ours = X25519.start().unwrap();
        let (our_key, stock_key) = (ours.pub_key().to_vec(), stock.pub_key().to_vec());
        assert_eq!(
            ours.complete(&stock_key).unwrap().secret_bytes(),
            stock.complete(&our_key).unwrap().secret_bytes()
        );
        assert_ne!(X25519.start().unwrap().pub_key(), our_key);
        assert_ne!(new_signing_key().unwrap(), new_signing_key().unwrap());
    }

    #[test]
    fn a_key_share_of_low_order_or_the_wrong_length_is_refused() {
        for share in [&[0; 32][..], &[9; 31], &[9; 44], &[]] {
            assert!(X25519.start().unwrap().complete(share).is_err(), "{share:?}");
        }
    }
}
