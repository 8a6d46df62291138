/* One run: CHARGE, a `never` tool with a compensation; then NEXT, a `safe` step; and UNDO, the compensation, which is
   `never` too. See docs/reference/protocol-model.md. `worker_claim` stands for state/lua/worker/claim.lua, and `attempts_own`
   for the function attempts.own. ASSUMED marks what the scripts cannot enforce. */

#ifndef WITHOUT
#define WITHOUT 0   /* -DWITHOUT=fence takes that defence or assumption out */
#endif
#define with(defence) (WITHOUT != defence)
#ifndef ATTEMPTS
#define ATTEMPTS 2  /* at a time, up to 3. An attempt's index is its fence, and is reused when no trace of it is left. */
#endif
#define NONE 3
#define TIMEOUT 1   /* in ticks */
#define SETTLE 1

mtype:script = { client_submit, worker_claim, worker_commit, worker_fail, worker_back_off, worker_park,
  worker_mark_uncertain, worker_not_done, maintenance_beat, maintenance_release, operator_resolve, operator_cancel,
  operator_retry };
mtype:defence = { fence, settle, token, intent, takeover, undo_pop, short_delays, careful_person };
mtype:id = { CHARGE, NEXT, UNDO };
mtype:place = { queued, running, uncertain, parked, stopped };  /* a delayed step is queued */
mtype:status = { done, failed, cancelled };
mtype:phase = { claimed, called, over };
mtype:decision = { it_acted, try_again, old_try_again };

/* Redis. The run has one step at a time. Times are the ticks that are left. */
typedef Run { bool exists, compensate, listed, undone; mtype:status stop, status };
typedef Step { mtype:id id; mtype:place place; byte holder = NONE, doubted = NONE; bool no_replay, reconcile;
  byte deadline, unsettled; bool believable };  /* `holder` is step.fence */
Run run_; Step step;

/* Workers, the network and the outside world. */
typedef Attempt { mtype:id id; mtype:phase phase; bool reconciles, in_flight, acted, gone, served; byte reach;
  mtype:script report };  /* `reach` is for how long it can still act. `served` is its token in the journal. */
Attempt at[3];
byte calls[4], effects[4];  /* by step: the calls that have acted or still may, and those that have */
bool was_tried_again;  /* so a copy of that decision, which names an earlier attempt, may still arrive */
bool calm;  /* the faults have stopped */
chan redis = [0] of { mtype:script, byte };

#define accounted (effects[CHARGE] == (run_.listed || run_.undone) && effects[UNDO] == run_.undone \
  && !(run_.listed && run_.compensate) && (run_.listed || run_.status != done))
ltl never_started_twice { [] (calls[CHARGE] <= 1) }
ltl undone_at_most_once { [] (calls[UNDO] <= 1 && calls[UNDO] <= effects[CHARGE]) }
ltl never_lost { [] (run_.status -> accounted) && [] (calm -> <> run_.status) }

inline attention_clear_uncertainty() { step.reconcile = false; step.unsettled = 0 }

inline steps_new(next) {
  step.id = next; step.place = (step.id -> queued : 0); step.holder = NONE; step.doubted = NONE;
  attention_clear_uncertainty()
}

inline attention_hold() { step.place = uncertain; attention_clear_uncertainty() }

/* Silence is not death: a zombie counts as dead from its deadline on. */
inline attention_mark_uncertain() {
  step.doubted = step.holder;
  if
  :: step.place = queued; step.reconcile = true; step.unsettled = SETTLE + (script == maintenance_beat -> step.deadline : 0)
  :: attention_hold()  /* the tool has no reconciler */
  fi
}

inline completion_commit() {
  run_.listed = run_.listed || step.id == CHARGE;  /* undo.remember */
  run_.status = (step.id == NEXT && run_.stop != cancelled -> done : 0);
  steps_new((step.id == CHARGE -> NEXT : 0))
}

/* Sets `counts` if the report may end the step. An attempt that was given up for dead knows best what happened. */
inline attempts_own() {
  if
  :: step.id == at[a].id && step.place == running && (step.holder == a || !with(fence)) -> counts = true
  :: else ->
    if
    :: at[a].served && with(token) || step.id != at[a].id || step.place == stopped -> skip
    :: else ->
      if
      :: step.doubted == a && script != worker_mark_uncertain ->
        attention_clear_uncertainty(); step.doubted = NONE; step.holder = a; counts = true
      :: else -> counts = script == worker_commit && step.holder == a
      fi
    fi
  fi;
  at[a].served = true
}

inline stopping_wind_down() {
  if
  :: !run_.stop || step.place == running || step.place == uncertain || step.id == UNDO && !step.reconcile ||
     step.reconcile && step.place != parked -> skip
  :: run_.stop && step.reconcile && step.place == parked -> attention_hold()
  :: else ->
    if
    :: run_.compensate && run_.listed -> run_.listed = !with(undo_pop); run_.undone = true; steps_new(UNDO)
    :: else -> step.place = (step.id -> stopped : 0); run_.status = run_.stop; run_.stop = 0
    fi
  fi
}

/* Each script is atomic. */
active proctype Redis() {
  mtype:script script; byte a; bool counts;
  do
  :: atomic { redis ? script, a ->  /* `a` is the attempt, or the operator's argument */
    if
    :: script == client_submit ->
      if
      :: run_.exists && with(token)
      :: else -> run_.exists = true; steps_new(CHARGE)
      fi
    :: script == worker_claim -> d_step {
      step.place = running; step.holder = a;
      step.no_replay = step.id != NEXT && !step.reconcile && with(intent);
      if
      :: step.reconcile -> step.believable = !step.unsettled
      :: else -> step.doubted = NONE; step.deadline = TIMEOUT
      fi }
    :: script == maintenance_beat || script == maintenance_release ->  /* recovery.interrupt */
      if
      :: step.no_replay -> attention_mark_uncertain()
      :: !step.no_replay -> step.place = queued
      :: !step.no_replay && !calm -> step.place = parked  /* it is blamed */
      fi
    :: script == operator_resolve ->
      if
      :: a == it_acted -> completion_commit()
      :: a == old_try_again && with(token)
      :: else -> step.place = queued; was_tried_again = true
      fi
    :: script == operator_cancel ->
      run_.stop = (run_.stop -> run_.stop : cancelled); run_.compensate = run_.compensate || a;
      step.place = (step.id == NEXT -> stopped : step.place)  /* stopping.revoke */
    :: script == operator_retry ->
      if
      :: step.place == parked -> step.place = queued
      :: run_.status == failed && !run_.undone -> run_.status = 0; run_.compensate = false; step.place = queued
      :: else
      fi
    :: else ->
      attempts_own();
      if
      :: !counts
      :: counts && script == worker_commit -> completion_commit()
      :: counts && script == worker_back_off -> step.place = queued
      :: counts && script == worker_park -> step.place = parked
      :: counts && script == worker_fail ->
        step.place = stopped; run_.stop = (run_.stop -> run_.stop : failed); run_.compensate = true
      :: counts && script == worker_mark_uncertain ->
        if :: step.reconcile -> attention_hold() :: else -> attention_mark_uncertain() fi
      :: counts && script == worker_not_done ->
        step.unsettled = (at[a].gone && step.unsettled > SETTLE -> SETTLE : step.unsettled);
        step.place = queued;
        if
        :: step.believable || !with(settle) ->
          attention_clear_uncertainty();
          if :: skip :: !calm -> step.place = parked fi  /* its retries are spent */
        :: else
        fi
      fi
    fi;
    d_step {
      stopping_wind_down();
      if  /* forget what will not be read again, so that equal states look equal */
      :: step.place != running -> step.no_replay = 0; step.deadline = 0; step.believable = 0
      :: else
      fi;
      script = 0; a = 0; counts = false
    } }
  od
}

#define me at[_pid - 1]
#define is_call (me.id != NEXT && !me.reconciles)
#define has_ended(a) (a == NONE || at[a].phase == over)
/* ASSUMED: a request arrives within `settle` of its attempt's end. */
#define finish(with_report) me.phase = over; me.report = with_report; me.reach = (me.reach && me.in_flight -> SETTLE : 0)

/* An attempt does not notice that it has lost its lease, and can stand still between any two of these lines. */
active [ATTEMPTS] proctype Worker() {
  do
  :: atomic { !me.phase && step.place == queued && !(calm && step.unsettled) && (_pid == 1 || at[_pid - 2].phase) ->
       me.id = step.id; me.reconciles = step.reconcile; me.phase = claimed;
       me.reach = (is_call -> TIMEOUT + SETTLE : 0);
       redis ! worker_claim, _pid - 1 }
  /* ASSUMED: no call acts later than `settle` after its deadline. */
  :: d_step { me.phase == claimed && is_call && me.reach -> me.phase = called; me.in_flight = true; calls[me.id]++ }
  :: d_step { me.in_flight -> me.in_flight = false; me.acted = me.phase == called; effects[me.id]++ }
  :: d_step { me.in_flight && !calm -> me.in_flight = false; calls[me.id]-- }  /* the request is lost */
  :: d_step { me.phase == called && me.acted || me.phase == claimed && me.id == NEXT ->
       me.acted = false; finish(worker_commit) }
  :: d_step { me.phase == called && (!calm || !me.in_flight && !me.acted) ->
       me.acted = false; finish(worker_mark_uncertain) }
  /* ASSUMED: a tool that says that it did not act is right, and so is a reconciler about what has arrived. */
  :: d_step { me.phase == claimed && (!calm || is_call && !me.reach) -> finish(worker_back_off) }
  :: d_step { me.phase == claimed && me.reconciles && effects[me.id] -> finish(worker_commit) }
  :: d_step { me.phase == claimed && me.reconciles && !calm -> finish(worker_mark_uncertain) }
  :: d_step { me.phase == claimed && me.reconciles && !effects[me.id] -> finish(worker_not_done) }
  :: d_step { me.phase == claimed && me.reconciles && !effects[me.id] && has_ended(step.doubted) ->
       me.gone = true; finish(worker_not_done) }
  /* The process dies, or never gets the reply to its claim. */
  :: d_step { (me.phase == claimed || me.phase == called) && !calm -> me.acted = false; finish(0) }
  /* A report is sent any number of times, and each copy may be held up or lost. */
  :: atomic { me.report && !(calm && me.served) -> redis ! me.report, _pid - 1 }
  /* Two more ways to say that nothing was done. They are chosen here, which keeps the states few. */
  :: atomic { me.report == worker_back_off && !calm -> redis ! worker_park, _pid - 1 }
  :: atomic { me.report == worker_back_off && !calm && me.id != UNDO && !me.reconciles -> redis ! worker_fail, _pid - 1 }
  :: d_step { me.phase == over && !me.in_flight && !(calm && me.report && !me.served) ->
       step.holder = (step.holder == _pid - 1 -> NONE : step.holder);
       step.doubted = (step.doubted == _pid - 1 -> NONE : step.doubted);
       me.id = 0; me.phase = 0; me.report = 0; me.reconciles = 0; me.gone = 0; me.served = 0; me.reach = 0 }
  od
}

#define any(test) (test(0) || test(1) || test(2))
#define may_call(a) (at[a].phase == claimed && at[a].reach)
#define is_due(a) (at[a].in_flight && at[a].reach == 1)
#define down(timer) timer = (timer -> timer - 1 : 0)

active proctype Surroundings() {
  redis ! client_submit, 0;
  do
  :: atomic { !calm -> redis ! client_submit, 0 }
  /* A lease runs out, or a deadline passes, whether or not the attempt is alive. Only a dead one is released. */
  :: atomic { step.place == running && (!calm || step.holder == NONE && with(takeover)) -> redis ! maintenance_beat, 0 }
  :: atomic { step.place == running && !calm && has_ended(step.holder) -> redis ! maintenance_release, 0 }
  :: atomic { !run_.status && !calm -> redis ! operator_cancel, false }
  :: atomic { !run_.status && !calm -> redis ! operator_cancel, true }  /* and compensate */
  :: atomic { step.place == parked || !calm -> redis ! operator_retry, 0 }
  :: atomic { step.place == uncertain && effects[step.id] -> redis ! operator_resolve, it_acted }
  /* ASSUMED: a person says "it did not act" only when it no longer can. */
  :: atomic { step.place == uncertain && !effects[step.id] &&
       (!calls[step.id] && !any(may_call) || !with(careful_person)) -> redis ! operator_resolve, try_again }
  :: atomic { step.place == uncertain && was_tried_again && !calm -> redis ! operator_resolve, old_try_again }
  :: d_step { (!calm || step.unsettled && step.place == queued) && (!any(is_due) || !with(short_delays)) ->  /* a tick */
       down(step.deadline); down(step.unsettled);
       down(at[0].reach); down(at[1].reach); down(at[2].reach) }
  :: d_step { !calm -> calm = true }
  od
}
