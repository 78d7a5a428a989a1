//! A grid's authority, and the credentials that it gives to users.
//!
//! Both are certificate authorities. The subject of a credential's certificate is
//! `O=Jinni, OU=<role>, CN=<user's name>`, and it may sign node certificates only.

use std::fmt;

use bytes::Bytes;
use jinni_proto::{GridId, UserId};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SigningKey,
};
use rustls::pki_types::CertificateDer;
use webpki::EndEntityCert;

use crate::{Revocations, crypto::new_signing_key, revocations::statement};

const NAME_BYTES: usize = 64;

/// What a credential allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// May submit and manage its own jobs, whose tasks are confined.
    Guest,
    /// May serve, and run code with the rights of each host's account.
    Member,
    /// May also invite, revoke, and change others' registrations.
    Admin,
}

impl Role {
    pub(crate) fn named(name: &str) -> Option<Self> {
        [Self::Guest, Self::Member, Self::Admin].into_iter().find(|role| role.as_str() == name)
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Guest => "guest",
            Self::Member => "member",
            Self::Admin => "admin",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A key or certificate could not be made or read.
#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    /// The user's name cannot go into a certificate.
    #[error("a name has 1 to {NAME_BYTES} bytes, and no control characters")]
    Name,
    /// The bytes are not what Jinni writes.
    #[error("a key or certificate is damaged")]
    Damaged,
    /// Making a key or signing failed.
    #[error("cannot make a certificate: {0}")]
    Signing(#[from] rcgen::Error),
}

/// The key that makes a grid what it is. Whoever holds it is the admin.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
}

impl Authority {
    /// Founds a new grid.
    pub fn generate() -> Result<Self, CredentialError> {
        Self::with_key(new_key()?)
    }

    /// Restores an authority from [`Self::secret`].
    pub(crate) fn from_secret(secret: &[u8]) -> Result<Self, CredentialError> {
        Self::with_key(read_key(secret)?)
    }

    fn with_key(key: KeyPair) -> Result<Self, CredentialError> {
        let grid = GridId::of_key(&key.subject_public_key_info());
        let params = signer_params("grid", &grid.short(), 1);
        let certificate = params.self_signed(&key)?.into();
        Ok(Self { issuer: Issuer::new(params, key), certificate })
    }

    pub(crate) fn secret(&self) -> &[u8] {
        self.issuer.key().serialized_der()
    }

    pub(crate) fn grid(&self) -> GridId {
        GridId::of_key(&self.issuer.key().subject_public_key_info())
    }

    pub(crate) fn sign_revocation(&self, user: UserId) -> Result<Bytes, CredentialError> {
        Ok(self.issuer.key().sign(&statement(user))?.into())
    }

    /// Makes a credential for a new user.
    pub fn issue(&self, name: &str, role: Role) -> Result<Credential, CredentialError> {
        let name = name.trim();
        if name.is_empty() || name.len() > NAME_BYTES || name.contains(char::is_control) {
            return Err(CredentialError::Name);
        }
        let key = new_key()?;
        let certificate = signer_params(role.as_str(), name, 0).signed_by(&key, &self.issuer)?;
        Credential::from_parts(self.certificate.clone(), certificate.into(), key.serialize_der())
    }
}

/// One user's right to use a grid. It is a secret.
#[derive(Clone)]
pub struct Credential {
    pub(crate) grid_certificate: CertificateDer<'static>,
    pub(crate) certificate: CertificateDer<'static>,
    pub(crate) secret: Vec<u8>,
    pub(crate) revocations: Revocations,
    grid: GridId,
    holder: Holder,
}

impl Credential {
    pub(crate) fn from_parts(
        grid_certificate: CertificateDer<'static>,
        certificate: CertificateDer<'static>,
        secret: Vec<u8>,
    ) -> Result<Self, CredentialError> {
        let grid = GridId::of_key(&public_key(&grid_certificate)?);
        let holder = Holder::read(&certificate)?;
        if holder.role.user_with(&read_key(&secret)?.subject_public_key_info()) != holder.user {
            return Err(CredentialError::Damaged);
        }
        let revocations = Revocations::new(grid_certificate.clone());
        Ok(Self { grid_certificate, certificate, secret, revocations, grid, holder })
    }

    /// The grid that issued it.
    pub fn grid(&self) -> GridId {
        self.grid
    }

    /// The user that it stands for.
    pub fn user(&self) -> UserId {
        self.holder.user
    }

    /// The user's name.
    pub fn name(&self) -> &str {
        &self.holder.name
    }

    /// What it allows.
    pub fn role(&self) -> Role {
        self.holder.role
    }

    /// Who has been revoked in its grid. Every [`Identity`](crate::Identity) made from it shares this.
    pub fn revocations(&self) -> &Revocations {
        &self.revocations
    }

    pub(crate) fn issuer(&self) -> Result<Issuer<'static, KeyPair>, CredentialError> {
        let params = signer_params(self.role().as_str(), self.name(), 0);
        Ok(Issuer::new(params, read_key(&self.secret)?))
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "credential of {} {:?} in grid {}", self.role(), self.name(), self.grid)
    }
}

/// An admin's id has a UUID version of its own, so that it is known where its certificate is not.
const VERSION_BYTE: usize = 6;
const ADMIN_VERSION: u8 = 0xa;

impl Role {
    /// Whether this is the id of an admin, on whichever machine that was made.
    pub fn is_admin(user: UserId) -> bool {
        user.to_wire()[VERSION_BYTE] >> 4 == ADMIN_VERSION
    }

    fn user_with(self, public_key: &[u8]) -> UserId {
        let mut id = UserId::of_key(public_key).to_wire().to_vec();
        if self == Self::Admin {
            id[VERSION_BYTE] = (ADMIN_VERSION << 4) | (id[VERSION_BYTE] & 0xf);
        }
        UserId::from_wire(&id).expect("it is as long as before")
    }
}

/// Who a credential's certificate stands for.
#[derive(Clone)]
pub(crate) struct Holder {
    pub user: UserId,
    pub role: Role,
    pub name: String,
}

impl Holder {
    pub fn read(certificate: &CertificateDer<'_>) -> Result<Self, CredentialError> {
        let parsed = EndEntityCert::try_from(certificate).map_err(|_| CredentialError::Damaged)?;
        // webpki hands over the subject without its enclosing SEQUENCE.
        let subject = yasna::construct_der(|writer| {
            writer.write_sequence(|writer| writer.next().write_der(parsed.subject()));
        });
        let parts = yasna::parse_der(&subject, |reader| {
            reader.collect_sequence_of(|reader| {
                reader.collect_set_of(|reader| {
                    reader.read_sequence(|reader| {
                        reader.next().read_oid()?;
                        reader.next().read_utf8string()
                    })
                })
            })
        });
        let parts = parts.map_err(|_| CredentialError::Damaged)?.concat();
        let [_, role, name] =
            <[String; 3]>::try_from(parts).map_err(|_| CredentialError::Damaged)?;
        let role = Role::named(&role).ok_or(CredentialError::Damaged)?;
        let user = role.user_with(&parsed.subject_public_key_info());
        Ok(Self { user, role, name })
    }
}

/// rcgen's default validity, 1975 to 4096, is kept so that clocks do not matter.
fn signer_params(unit: &str, name: &str, signers_below: u8) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Jinni");
    params.distinguished_name.push(DnType::OrganizationalUnitName, unit);
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(signers_below));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

pub(crate) fn new_key() -> Result<KeyPair, CredentialError> {
    read_key(&new_signing_key().ok_or(rcgen::Error::KeyGenerationUnavailable)?)
}

pub(crate) fn read_key(secret: &[u8]) -> Result<KeyPair, CredentialError> {
    KeyPair::from_pkcs8_der_and_sign_algo(&secret.into(), &rcgen::PKCS_ED25519)
        .map_err(|_| CredentialError::Damaged)
}

pub(crate) fn public_key(certificate: &CertificateDer<'_>) -> Result<Vec<u8>, CredentialError> {
    let parsed = EndEntityCert::try_from(certificate).map_err(|_| CredentialError::Damaged)?;
    Ok(parsed.subject_public_key_info().to_vec())
}
