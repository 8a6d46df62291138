-- Written by scripts/declare_lua.py from the declarations in Python. Run `make format` after changing those.
local replies = {}

---@param r AcceptedFields
---@return Accepted
function replies.Accepted(r)
  if not (r.fingerprint or r.refusal or r.permit) then return { r.run or false } end
  if not (r.refusal or r.permit) then return { r.run or false, r.fingerprint or false } end
  if not (r.permit) then return { r.run or false, r.fingerprint or false, r.refusal or false } end
  return { r.run or false, r.fingerprint or false, r.refusal or false, r.permit or false }
end

---@param r ArrivalFields
---@return Arrival
function replies.Arrival(r)
  return { r.layout or false, r.move or false }
end

---@param r BatchCountsFields
---@return BatchCounts
function replies.BatchCounts(r)
  return { r.total or false, r.done or false, r.failed or false, r.cancelled or false }
end

---@param r BatchPageFields
---@return BatchPage
function replies.BatchPage(r)
  return { r.counts or false, r.ended or false }
end

---@param r BeatFields
---@return Beat
function replies.Beat(r)
  if not (r.has_runs or r.next_tick) then return { r.unregistered or false, r.hung or false, r.interrupted or false, r.lane_depths or false, r.time or false, r.more or false, r.others or false } end
  if not (r.next_tick) then return { r.unregistered or false, r.hung or false, r.interrupted or false, r.lane_depths or false, r.time or false, r.more or false, r.others or false, r.has_runs or false } end
  return { r.unregistered or false, r.hung or false, r.interrupted or false, r.lane_depths or false, r.time or false, r.more or false, r.others or false, r.has_runs or false, r.next_tick or false }
end

---@param r BegunFields
---@return Begun
function replies.Begun(r)
  return { r.binding or false, r.versions or false }
end

---@param r CheckedFields
---@return Checked
function replies.Checked(r)
  if not (r.rest) then return { r.problems or false, r.unfinished or false } end
  return { r.problems or false, r.unfinished or false, r.rest or false }
end

---@param r ClaimedFields
---@return Claimed
function replies.Claimed(r)
  if not (r.ask_again_in or r.backlog) then return { r.registered or false, r.leases or false } end
  if not (r.backlog) then return { r.registered or false, r.leases or false, r.ask_again_in or false } end
  return { r.registered or false, r.leases or false, r.ask_again_in or false, r.backlog or false }
end

---@param r CollectedFields
---@return Collected
function replies.Collected(r)
  if not (r.again_in) then return { r.messages or false, r.lent_until or false } end
  return { r.messages or false, r.lent_until or false, r.again_in or false }
end

---@param r DeclaredScheduleFields
---@return DeclaredSchedule
function replies.DeclaredSchedule(r)
  if not (r.last_run) then return { r.name or false, r.handler or false, r.due or false } end
  return { r.name or false, r.handler or false, r.due or false, r.last_run or false }
end

---@param r DeliveredFields
---@return Delivered
function replies.Delivered(r)
  if not (r.again_in) then return { r.problems or false } end
  return { r.problems or false, r.again_in or false }
end

---@param r DepartureFields
---@return Departure
function replies.Departure(r)
  return { r.state or false, r.move or false, r.turn or false, r.workers or false }
end

---@param r DueSchedulesFields
---@return DueSchedules
function replies.DueSchedules(r)
  return { r.schedules or false, r.time or false, r.seen or false, r.next_look or false }
end

---@param r EntriesFields
---@return Entries
function replies.Entries(r)
  return { r.entries or false, r.looked_at or false }
end

---@param r ErasureFields
---@return Erasure
function replies.Erasure(r)
  if not (r.move) then return { r.changed or false } end
  return { r.changed or false, r.move or false }
end

---@param r ExpiredFields
---@return Expired
function replies.Expired(r)
  return { r.session or false, r.head or false }
end

---@param r FoundScheduleFields
---@return FoundSchedule
function replies.FoundSchedule(r)
  return { r.stored or false, r.time or false, r.known or false }
end

---@param r GrantedFields
---@return Granted
function replies.Granted(r)
  if not (r.context or r.input or r.memos or r.documents or r.checkpoint or r.model or r.tail or r.error or r.output or r.given or r.handed or r.kept) then return { r.record or false } end
  if not (r.input or r.memos or r.documents or r.checkpoint or r.model or r.tail or r.error or r.output or r.given or r.handed or r.kept) then return { r.record or false, r.context or false } end
  if not (r.memos or r.documents or r.checkpoint or r.model or r.tail or r.error or r.output or r.given or r.handed or r.kept) then return { r.record or false, r.context or false, r.input or false } end
  if not (r.documents or r.checkpoint or r.model or r.tail or r.error or r.output or r.given or r.handed or r.kept) then return { r.record or false, r.context or false, r.input or false, r.memos or false } end
  if not (r.checkpoint or r.model or r.tail or r.error or r.output or r.given or r.handed or r.kept) then return { r.record or false, r.context or false, r.input or false, r.memos or false, r.documents or false } end
  if not (r.model or r.tail or r.error or r.output or r.given or r.handed or r.kept) then return { r.record or false, r.context or false, r.input or false, r.memos or false, r.documents or false, r.checkpoint or false } end
  if not (r.tail or r.error or r.output or r.given or r.handed or r.kept) then return { r.record or false, r.context or false, r.input or false, r.memos or false, r.documents or false, r.checkpoint or false, r.model or false } end
  if not (r.error or r.output or r.given or r.handed or r.kept) then return { r.record or false, r.context or false, r.input or false, r.memos or false, r.documents or false, r.checkpoint or false, r.model or false, r.tail or false } end
  if not (r.output or r.given or r.handed or r.kept) then return { r.record or false, r.context or false, r.input or false, r.memos or false, r.documents or false, r.checkpoint or false, r.model or false, r.tail or false, r.error or false } end
  if not (r.given or r.handed or r.kept) then return { r.record or false, r.context or false, r.input or false, r.memos or false, r.documents or false, r.checkpoint or false, r.model or false, r.tail or false, r.error or false, r.output or false } end
  if not (r.handed or r.kept) then return { r.record or false, r.context or false, r.input or false, r.memos or false, r.documents or false, r.checkpoint or false, r.model or false, r.tail or false, r.error or false, r.output or false, r.given or false } end
  if not (r.kept) then return { r.record or false, r.context or false, r.input or false, r.memos or false, r.documents or false, r.checkpoint or false, r.model or false, r.tail or false, r.error or false, r.output or false, r.given or false, r.handed or false } end
  return { r.record or false, r.context or false, r.input or false, r.memos or false, r.documents or false, r.checkpoint or false, r.model or false, r.tail or false, r.error or false, r.output or false, r.given or false, r.handed or false, r.kept or false }
end

---@param r HeadFields
---@return Head
function replies.Head(r)
  return { r.entry or false, r.version or false, r.format or false }
end

---@param r HeadsFields
---@return Heads
function replies.Heads(r)
  return { r.binding or false, r.heads or false }
end

---@param r IndexPageFields
---@return IndexPage
function replies.IndexPage(r)
  return { r.cursor or false, r.ids or false }
end

---@param r InterruptedFields
---@return Interrupted
function replies.Interrupted(r)
  return { r.queue or false, r.handler or false, r.will_retry or false }
end

---@param r JournalPageFields
---@return JournalPage
function replies.JournalPage(r)
  return { r.entries or false, r.more or false }
end

---@param r KeptFields
---@return Kept
function replies.Kept(r)
  return { r.binding or false, r.versions or false }
end

---@param r KeyStageFields
---@return KeyStage
function replies.KeyStage(r)
  return { r.needed or false, r.accepted or false, r.in_the_way or false }
end

---@param r KnownMemoFields
---@return KnownMemo
function replies.KnownMemo(r)
  if not (r.entry or r.error or r.at or r.total) then return { r.operation or false, r.digest or false, r.state or false } end
  if not (r.error or r.at or r.total) then return { r.operation or false, r.digest or false, r.state or false, r.entry or false } end
  if not (r.at or r.total) then return { r.operation or false, r.digest or false, r.state or false, r.entry or false, r.error or false } end
  if not (r.total) then return { r.operation or false, r.digest or false, r.state or false, r.entry or false, r.error or false, r.at or false } end
  return { r.operation or false, r.digest or false, r.state or false, r.entry or false, r.error or false, r.at or false, r.total or false }
end

---@param r LaneFields
---@return Lane
function replies.Lane(r)
  return { r.name or false, r.queued or false, r.limited or false, r.delayed or false, r.running or false, r.due or false, r.head_since or false, r.timer_lag or false, r.paused or false }
end

---@param r LivePageFields
---@return LivePage
function replies.LivePage(r)
  if not (r.run or r.progress or r.now) then return { r.entries or false, r.streams or false, r.more or false } end
  if not (r.progress or r.now) then return { r.entries or false, r.streams or false, r.more or false, r.run or false } end
  if not (r.now) then return { r.entries or false, r.streams or false, r.more or false, r.run or false, r.progress or false } end
  return { r.entries or false, r.streams or false, r.more or false, r.run or false, r.progress or false, r.now or false }
end

---@param r MemoPageFields
---@return MemoPage
function replies.MemoPage(r)
  return { r.cursor or false, r.memos or false }
end

---@param r MigrationFields
---@return Migration
function replies.Migration(r)
  return { r.format or false, r.is_unchanged or false }
end

---@param r PieceFields
---@return Piece
function replies.Piece(r)
  return { r.name or false, r.kind or false, r.items or false }
end

---@param r ProcessFields
---@return Process
function replies.Process(r)
  return { r.holder or false, r.worker or false, r.queues or false, r.lease or false, r.started or false, r.lease_ends or false, r.running or false, r.awaited or false }
end

---@param r ProgressFields
---@return Progress
function replies.Progress(r)
  if not (r.event or r.payload or r.lease or r.offset or r.at) then return { r.state or false } end
  if not (r.payload or r.lease or r.offset or r.at) then return { r.state or false, r.event or false } end
  if not (r.lease or r.offset or r.at) then return { r.state or false, r.event or false, r.payload or false } end
  if not (r.offset or r.at) then return { r.state or false, r.event or false, r.payload or false, r.lease or false } end
  if not (r.at) then return { r.state or false, r.event or false, r.payload or false, r.lease or false, r.offset or false } end
  return { r.state or false, r.event or false, r.payload or false, r.lease or false, r.offset or false, r.at or false }
end

---@param r ReindexedFields
---@return Reindexed
function replies.Reindexed(r)
  return { r.added or false, r.last or false }
end

---@param r ReleasedFields
---@return Released
function replies.Released(r)
  if not (r.passed) then return { r.interrupted or false, r.more or false } end
  return { r.interrupted or false, r.more or false, r.passed or false }
end

---@param r ReservationFields
---@return Reservation
function replies.Reservation(r)
  if not (r.version or r.since or r.cut_as) then return { r.partition or false } end
  if not (r.since or r.cut_as) then return { r.partition or false, r.version or false } end
  if not (r.cut_as) then return { r.partition or false, r.version or false, r.since or false } end
  return { r.partition or false, r.version or false, r.since or false, r.cut_as or false }
end

---@param r ResultFields
---@return Result
function replies.Result(r)
  if not (r.handler or r.marker or r.result) then return { r.state or false } end
  if not (r.marker or r.result) then return { r.state or false, r.handler or false } end
  if not (r.result) then return { r.state or false, r.handler or false, r.marker or false } end
  return { r.state or false, r.handler or false, r.marker or false, r.result or false }
end

---@param r SeedReviewFields
---@return SeedReview
function replies.SeedReview(r)
  return { r.is_unused or false, r.head or false, r.mark or false, r.users or false }
end

---@param r SetbackFields
---@return Setback
function replies.Setback(r)
  return { r.kind or false, r.handler or false, r.step or false }
end

---@param r SettledFields
---@return Settled
function replies.Settled(r)
  if not (r.successor or r.backlog or r.parked) then return { r.late or false } end
  if not (r.backlog or r.parked) then return { r.late or false, r.successor or false } end
  if not (r.parked) then return { r.late or false, r.successor or false, r.backlog or false } end
  return { r.late or false, r.successor or false, r.backlog or false, r.parked or false }
end

---@param r ShareFields
---@return Share
function replies.Share(r)
  return { r.bulk or false, r.serial or false, r.size or false, r.runs or false }
end

---@param r SnapshotPageFields
---@return SnapshotPage
function replies.SnapshotPage(r)
  return { r.head or false, r.binding or false, r.entries or false, r.pieces or false, r.rest or false, r.has_backlog or false }
end

---@param r StoredBelowFields
---@return StoredBelow
function replies.StoredBelow(r)
  return { r.held or false, r.asking or false, r.all_held or false }
end

---@param r StoredCountersFields
---@return StoredCounters
function replies.StoredCounters(r)
  return { r.input_tokens or false, r.output_tokens or false, r.nano_dollars or false, r.requests or false, r.unpriced or false, r.cache_read_tokens or false, r.cache_write_tokens or false, r.reasoning_tokens or false }
end

---@param r StoredEntryFields
---@return StoredEntry
function replies.StoredEntry(r)
  return { r.id or false, r.run or false, r.event or false, r.data or false, r.extra or false }
end

---@param r StoredFleetFields
---@return StoredFleet
function replies.StoredFleet(r)
  return { r.time or false, r.pending or false, r.waiting or false, r.ended or false, r.lanes or false, r.processes or false, r.memory or false, r.messages or false, r.is_moving or false }
end

---@param r StoredGroupFields
---@return StoredGroup
function replies.StoredGroup(r)
  return { r.id or false, r.size or false, r.since or false, r.latest or false, r.latest_at or false }
end

---@param r StoredRunFields
---@return StoredRun
function replies.StoredRun(r)
  return { r.record or false, r.host or false, r.context or false, r.error or false, r.counters or false, r.behind or false, r.steps or false, r.cursor or false, r.has_backlog or false, r.progress or false, r.marker or false, r.result or false }
end

---@param r StoredScheduleFields
---@return StoredSchedule
function replies.StoredSchedule(r)
  return { r.id or false, r.revision or false, r.state or false, r.content or false, r.look_at or false }
end

---@param r StoredSchedulesFields
---@return StoredSchedules
function replies.StoredSchedules(r)
  return { r.schedules or false, r.more or false }
end

---@param r StoredSessionFields
---@return StoredSession
function replies.StoredSession(r)
  return { r.head or false, r.counters or false, r.payload or false, r.revision or false }
end

---@param r StoredSetbacksFields
---@return StoredSetbacks
function replies.StoredSetbacks(r)
  return { r.found or false, r.unseen or false, r.paused or false, r.unrestored or false }
end

---@param r StoredStepFields
---@return StoredStep
function replies.StoredStep(r)
  return { r.record or false, r.error or false, r.output or false, r.input or false, r.more or false, r.served or false }
end

---@param r StreamFields
---@return Stream
function replies.Stream(r)
  return { r.name or false, r.batches or false }
end

---@param r StretchFields
---@return Stretch
function replies.Stretch(r)
  if not (r.last) then return { r.positions or false } end
  return { r.positions or false, r.last or false }
end

---@param r SurveyFields
---@return Survey
function replies.Survey(r)
  return { r.cursor or false, r.idle or false, r.expired or false, r.moves or false }
end

---@param r SweptFields
---@return Swept
function replies.Swept(r)
  return { r.repaired or false, r.pass_ended or false, r.page or false }
end

---@param r TickedFields
---@return Ticked
function replies.Ticked(r)
  if not (r.run) then return { r.latest or false, r.verdict or false } end
  return { r.latest or false, r.verdict or false, r.run or false }
end

---@param r UseFields
---@return Use
function replies.Use(r)
  if not (r.by or r.fingerprint or r.marker or r.result or r.excerpt) then return { r.state or false } end
  if not (r.fingerprint or r.marker or r.result or r.excerpt) then return { r.state or false, r.by or false } end
  if not (r.marker or r.result or r.excerpt) then return { r.state or false, r.by or false, r.fingerprint or false } end
  if not (r.result or r.excerpt) then return { r.state or false, r.by or false, r.fingerprint or false, r.marker or false } end
  if not (r.excerpt) then return { r.state or false, r.by or false, r.fingerprint or false, r.marker or false, r.result or false } end
  return { r.state or false, r.by or false, r.fingerprint or false, r.marker or false, r.result or false, r.excerpt or false }
end

---@param r VerdictFields
---@return Verdict
function replies.Verdict(r)
  if not (r.first or r.note) then return { r.state or false } end
  if not (r.note) then return { r.state or false, r.first or false } end
  return { r.state or false, r.first or false, r.note or false }
end

---@param r VolumeChangeFields
---@return VolumeChange
function replies.VolumeChange(r)
  return { r.entry or false, r.change or false }
end

---@param r VolumePageFields
---@return VolumePage
function replies.VolumePage(r)
  if not (r.earlier) then return { r.changes or false } end
  return { r.changes or false, r.earlier or false }
end

---@param r WaitingFields
---@return Waiting
function replies.Waiting(r)
  return { r.steps or false, r.since or false }
end

---@param r WorkspaceNotesFields
---@return WorkspaceNotes
function replies.WorkspaceNotes(r)
  return { r.seed or false, r.disk or false, r.disk_version or false }
end

return replies
