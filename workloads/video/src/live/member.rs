//! A member of a live group: it codes the bands that it is sent, and keeps up with the references.

use std::{collections::BTreeMap, ops::Range, thread};

use futures::{FutureExt, executor::block_on};
use jinni::{
    Task, TaskContext, TaskResult,
    group::{Member, Party},
};
use serde::{Deserialize, Serialize};

use crate::{Encoder, Format, Kind, Part, Picture, Reference, Settings, Strip, journal::Journal};

/// The names of the group's values. Those of the first two are [`Work`].
pub const WORK: &str = "work";
/// What is to be passed on to the next rank, as well as done.
pub const CHAIN: &str = "chain";
pub const READY: &str = "ready";
pub const DONE: &str = "done";

#[derive(Serialize, Deserialize)]
pub enum Work {
    /// Comes first, by the way that references will, so that every link is up before any frame.
    Greeting,
    Order(Order),
    Update(Update),
}

/// Some bands of one picture.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub picture: Picture,
    /// The last anchor before the picture.
    pub anchor: u64,
    /// One for each core that is to take part.
    pub loads: Vec<Load>,
}

#[derive(Serialize, Deserialize)]
pub enum Load {
    Raw(Strip),
    /// The strip as an intra picture.
    Lossy(Journal),
}

/// The next reference.
#[derive(Clone, Serialize, Deserialize)]
pub struct Update {
    pub anchor: u64,
    pub kind: Kind,
    pub journals: Vec<Journal>,
    /// No picture will need an anchor before this one.
    pub keep_from: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Done {
    /// The picture's.
    pub number: u64,
    pub bands: Range<usize>,
    pub part: Part,
    pub journal: Option<Journal>,
}

/// Runs until it is cancelled.
#[derive(Serialize, Deserialize)]
pub struct Coder {
    pub format: Format,
    pub settings: Settings,
}

#[jinni::task]
impl Task for Coder {
    type Output = ();

    async fn execute(self, cx: TaskContext) -> TaskResult<()> {
        let group = cx.group()?;
        // On a thread of its own, so that no rank waits while the one before it codes.
        thread::spawn({
            let group = group.clone();
            move || block_on(relay(&group))
        });
        let mut desk = Desk::new(Encoder::new(self.format, self.settings)?);
        loop {
            let work = match group.recv(WORK).now_or_never() {
                Some(work) => work?,
                None => match desk.code_next()? {
                    Some(done) => {
                        group.send(Party::Owner, DONE, &done).await?;
                        continue;
                    }
                    None => group.recv(WORK).await?,
                },
            };
            match work {
                Work::Greeting => group.send(Party::Owner, READY, &()).await?,
                Work::Order(order) => desk.orders.push(order),
                Work::Update(update) => desk.update(&update)?,
            }
        }
    }
}

/// Ends when the group does.
async fn relay(group: &Member) -> Result<(), jinni::Error> {
    let rank = group.rank();
    loop {
        let work: Work = group.recv(CHAIN).await?;
        if rank + 1 < group.size() {
            group.send(rank + 1, CHAIN, &work).await?;
        }
        group.send(rank, WORK, &work).await?;
    }
}

struct Desk {
    /// One for each core that has been used.
    cores: Vec<Core>,
    references: BTreeMap<u64, Reference>,
    spare: Vec<Reference>,
    orders: Vec<Order>,
}

struct Core {
    encoder: Encoder,
    /// Where frames are rebuilt after lossy transit.
    received: Option<Reference>,
}

impl Desk {
    fn new(encoder: Encoder) -> Self {
        let cores = vec![Core { encoder, received: None }];
        Self { cores, references: BTreeMap::new(), spare: Vec::new(), orders: Vec::new() }
    }

    fn update(
        &mut self,
        Update { anchor, journals, keep_from, .. }: &Update,
    ) -> Result<(), crate::Error> {
        let encoder = &self.cores[0].encoder;
        let mut reference = self.spare.pop().unwrap_or_else(|| encoder.reference());
        for journal in journals {
            encoder.replay(journal, self.references.get(&(anchor - 1)), &mut reference)?;
        }
        self.references.insert(*anchor, reference);
        let kept = self.references.split_off(keep_from);
        self.spare.extend(std::mem::replace(&mut self.references, kept).into_values());
        Ok(())
    }

    /// Anchors go before B pictures, which then fill the wait for the next reference.
    fn code_next(&mut self) -> Result<Option<Vec<Done>>, crate::Error> {
        let ready = self.orders.iter().enumerate().filter(|(_, order)| {
            order.picture.kind == Kind::I || self.references.contains_key(&order.anchor)
        });
        let Some((index, _)) = ready.min_by_key(|(_, order)| order.picture.kind == Kind::B) else {
            return Ok(None);
        };
        let Order { picture, anchor, loads } = self.orders.remove(index);
        let references = match picture.kind {
            Kind::B => [anchor - 1, anchor].map(|anchor| self.references.get(&anchor)),
            Kind::I | Kind::P => [self.references.get(&anchor), None],
        };
        while self.cores.len() < loads.len() {
            let first = &self.cores[0].encoder;
            let encoder = Encoder::new(*first.format(), *first.settings())?;
            self.cores.push(Core { encoder, received: None });
        }
        let mut jobs = self.cores.iter_mut().zip(loads);
        let code = |(core, load): (&mut Core, Load)| core.code(&picture, load, references);
        thread::scope(|scope| {
            let own = jobs.next();
            let others: Vec<_> = jobs.map(|job| scope.spawn(move || code(job))).collect();
            let others = others.into_iter().map(|it| it.join().expect("a core has panicked"));
            own.map(code).into_iter().chain(others).collect::<Result<_, _>>().map(Some)
        })
    }
}

impl Core {
    fn code(
        &mut self,
        picture: &Picture,
        load: Load,
        references: [Option<&Reference>; 2],
    ) -> Result<Done, crate::Error> {
        let encoder = &mut self.encoder;
        let strip = match load {
            Load::Raw(strip) => strip,
            Load::Lossy(journal) => {
                let received = self.received.get_or_insert_with(|| encoder.reference());
                encoder.replay(&journal, None, received)?;
                encoder.strip(&received.frame(encoder.format()), journal.bands.clone())
            }
        };
        let (part, journal) = encoder.encode_with_journal(picture, &strip, references);
        Ok(Done { number: picture.number, bands: strip.bands, part, journal })
    }
}
