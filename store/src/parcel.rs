//! What a sender knows of one blob: its content if that is here, and which hosts have it.

use std::io::{self, Write};

use bytes::Bytes;
use jinni_proto::{
    BlobId, NodeId,
    v1::{HostRef, Piece},
};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    Claim, Content, Error,
    plan::{Plan, Source},
    tree::{Layout, Tree, unpack},
};

/// A blob that a [`Courier`](crate::Courier) can deliver.
pub struct Parcel {
    blob: BlobId,
    pub(crate) is_compressible: bool,
    original: Mutex<Option<Original>>,
    /// It notifies when some host's source may have changed.
    pub(crate) plan: watch::Sender<Plan>,
    /// At most one for each host.
    claims: Mutex<Vec<(NodeId, Claim)>>,
}

/// A blob's content, with its name.
#[derive(Clone)]
pub struct Original {
    blob: BlobId,
    pub(crate) content: Content,
    pub(crate) tree: Option<Tree>,
}

impl Original {
    /// Reads and hashes `content`, which blocks.
    pub fn hash(content: Content) -> io::Result<Self> {
        let (blob, tree) = content.hash()?;
        Ok(Self { blob, content, tree: Some(tree) })
    }

    /// A value that is used once, and so is not hashed.
    pub fn transient(bytes: Bytes) -> Self {
        Self::named(BlobId::transient(bytes.len()), bytes)
    }

    /// A transient blob that has been fetched.
    pub fn named(blob: BlobId, bytes: Bytes) -> Self {
        Self { blob, content: Content::Memory(bytes), tree: None }
    }

    /// The same, in a file.
    pub(crate) fn spooled(blob: BlobId, file: std::fs::File) -> Self {
        Self { blob, content: Content::stored(file, blob.size), tree: None }
    }

    /// Content that should be `blob`'s. It is hashed unless that is transient, which blocks.
    pub fn verified(blob: BlobId, content: Content) -> io::Result<Self> {
        let original = match blob.is_transient {
            true => Self { blob: BlobId { size: content.size(), ..blob }, content, tree: None },
            false => Self::hash(content)?,
        };
        (original.blob == blob).then_some(original).ok_or_else(|| io::Error::other("it is damaged"))
    }

    /// Its bytes, unchecked.
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// Its name.
    pub fn blob(&self) -> BlobId {
        self.blob
    }

    /// Whether it is safe from change.
    pub fn is_in_memory(&self) -> bool {
        matches!(self.content, Content::Memory(_))
    }

    /// All of it, in memory. It may block.
    pub fn read(&self) -> io::Result<Bytes> {
        if let Content::Memory(bytes) = &self.content {
            return Ok(bytes.clone());
        }
        let mut bytes = Vec::new();
        jinni_codec::make_room(&mut bytes, self.blob.size as usize).map_err(io::Error::other)?;
        self.copy_to(&mut bytes).map(|()| bytes.into())
    }

    /// Writes all of it, and fails if it has changed. It may block.
    pub fn copy_to(&self, sink: &mut impl Write) -> io::Result<()> {
        if let Content::Memory(bytes) = &self.content {
            return sink.write_all(bytes);
        }
        let layout = Layout::of(self.blob);
        (0..layout.count()).try_for_each(|index| {
            let piece =
                Piece { index, data: self.content.read(layout.range(index))?, ..<_>::default() };
            let checked = unpack(self.blob, self.tree.as_ref(), piece);
            sink.write_all(&checked.map_err(|_| io::Error::other(Error::changed()))?)
        })
    }
}

impl From<Original> for Parcel {
    fn from(original: Original) -> Self {
        let parcel = Self::new(original.blob);
        parcel.fill(original);
        parcel
    }
}

impl Parcel {
    /// A blob of which only the name is known so far.
    pub fn new(blob: BlobId) -> Self {
        let (original, claims) = Default::default();
        let plan = watch::Sender::new(Plan::new(blob));
        Self { blob, is_compressible: false, original, plan, claims }
    }

    /// Has it compressed on the way, as suits an executable.
    pub fn compressible(self) -> Self {
        Self { is_compressible: true, ..self }
    }

    /// Its name.
    pub fn blob(&self) -> BlobId {
        self.blob
    }

    /// Gives it its content, in place of any that could have changed.
    pub fn fill(&self, original: Original) {
        assert_eq!(original.blob, self.blob);
        let mut known = self.original.lock();
        *known = known.take().filter(Original::is_in_memory).or(Some(original));
        drop(known);
        self.plan.send_modify(|plan| plan.on_whole(Source::Sender, &HostRef::default()));
    }

    /// Its content, if that is in this process.
    pub fn original(&self) -> Option<Original> {
        self.original.lock().clone()
    }

    /// Notes a host that has it. With a claim, that host keeps it for as long as this lives.
    pub fn held_by(&self, host: &HostRef, claim: Option<Claim>) {
        let Ok(node) = NodeId::from_wire(&host.id) else { return };
        self.plan.send_modify(|plan| plan.on_whole(Source::Host(node), host));
        if let Some(claim) = claim {
            let mut claims = self.claims.lock();
            claims.retain(|(other, _)| *other != node);
            claims.push((node, claim));
        }
    }

    /// The hosts that had it when last heard from, those that are keeping it first.
    pub fn holders(&self) -> Vec<HostRef> {
        let mut holders: Vec<_> = self.plan.borrow().holders().cloned().collect();
        let claims = self.claims.lock();
        holders.sort_by_key(|host| !claims.iter().any(|(node, _)| node.to_wire() == host.id));
        holders
    }
}
