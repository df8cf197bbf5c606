/*
 * The system "a held call and another", written a second time for spin: the gateway's held call, Alice's call
 * and Bob's, their requests, and the server's questions. spin_test.go compares its verdicts with ours.
 *
 * Each step of a machine is one d_step, so that spin's states are our configurations. spin's weak fairness is
 * owed to processes, so each event that must happen has a process of its own. All that need never happen is
 * in the process outside, which may also idle. A macro such as DISOWN_IS_REFUSAL plants a mistake.
 */

#define ALICE 0
#define BOB 1

mtype = {
	/* A call's states, a request's, and the held call's. */
	first_try, second_try, safe_repeat, last_repeat, relisting, asking, next_round, following, answered, not_sent, unknown,
	idle, waiting, sent, running,
	held_running, held_asking, finished, delivered, abandoned,
	/* What the queues carry. */
	submit, outcome, answer, unrun, broken, stale_headers, needs_input, deferred, task_started
};

mtype call[2] = first_try, request[2] = idle, held = held_running;
chan to_call[2] = [1] of { mtype };
chan to_request[2] = [1] of { mtype };
chan to_held = [1] of { mtype };

/* The world. Both calls are writes, and only Alice's has headers, rounds and tasks. */
byte runs[2];
bool ran[2], begun[2], may_pass[2], refused[2], ran_here[2], known[2];
bool had_round, cancelled, asked;

/* These are zero between steps. */
mtype reply;
bool runs_twice, ran_but_not_sent, asks_another, runs_for_nobody, unmatched;

#define is_out(i) (request[i] == sent || request[i] == running)
#define is_over(i) (call[i] == answered || call[i] == not_sent || call[i] == unknown)
#define is_sending(i) (call[i] == first_try || call[i] == second_try || call[i] == next_round)
#define held_is_over (held == delivered || held == abandoned)

/* The name of the variable is what spin prints. */
inline forbid(name, condition) {
	name = condition;
	assert(!name)
}

inline end_request(i, report, passes) {
	request[i] = idle;
	may_pass[i] = passes;
	to_call[i] ! report
}

inline end_call(i, state) {
	forbid(ran_but_not_sent, (state == not_sent && ran[i]));
	call[i] = state;
	runs[i] = 0; ran[i] = false; may_pass[i] = false; refused[i] = false;
	if
	:: i == ALICE -> had_round = false; asked = false; to_held ! outcome
	:: else
	fi
}

inline resend(i, state) {
	call[i] = state;
	to_request[i] ! submit
}

/* The rows of the call's table for a reply. */
proctype take_reply(byte i) {
	do
	:: d_step {
		nempty(to_call[i]);
		to_call[i] ? reply;
		forbid(unmatched, (!is_sending(i)));
		refused[i] = (reply == unrun || reply == stale_headers);
		if
		:: reply == answer -> end_call(i, answered)
		:: reply == broken -> end_call(i, unknown)
		:: reply == unrun && call[i] == first_try && may_pass[i] -> resend(i, second_try)
		:: reply == unrun && (call[i] == second_try || call[i] == first_try && !may_pass[i]) -> end_call(i, not_sent)
#ifdef LATER_ROUND_IS_NOT_SENT
		:: reply == unrun && call[i] == next_round -> end_call(i, not_sent)
#else
		:: reply == unrun && call[i] == next_round -> end_call(i, unknown)
#endif
		:: reply == stale_headers && call[i] == first_try -> call[i] = relisting
		:: reply == stale_headers && call[i] != first_try -> end_call(i, answered)
		:: reply == needs_input && !had_round -> call[i] = asking; had_round = true; asked = true
		:: reply == needs_input && had_round -> end_call(i, unknown)
		:: reply == deferred -> call[i] = asking; had_round = true
		:: reply == task_started -> call[i] = following
		fi;
		may_pass[i] = false; reply = 0
	}
	od
}

proctype take_submit(byte i) {
	do
	:: d_step { nempty(to_request[i]); to_request[i] ? submit; forbid(unmatched, (request[i] != idle)); request[i] = waiting }
	od
}

proctype write(byte i) {
	do
	:: d_step { request[i] == waiting && !(i == ALICE && cancelled); request[i] = sent; known[i] = true }
	od
}

proctype give_up(byte i) {
	do
	:: d_step { request[i] == waiting; end_request(i, unrun, false) }
	od
}

proctype time_out(byte i) {
	do
	:: d_step {
		is_out(i);
#ifdef FORGETS_AT_TIMEOUT
		known[i] = false;
#endif
		end_request(i, broken, false)
	}
	od
}

proctype relisted() {
	do
	:: d_step { call[ALICE] == relisting; end_call(ALICE, answered) }
	od
}

proctype input_failed() {
	do
	:: d_step { call[ALICE] == asking; end_call(ALICE, unknown) }
	od
}

proctype gave_up() {
	do
#ifdef POLLS_PAST_DEADLINE
	:: d_step { call[ALICE] == following; skip }
#else
	:: d_step { call[ALICE] == following; end_call(ALICE, unknown) }
#endif
	od
}

inline abandon(cancels) {
	held = abandoned;
	cancelled = cancelled || cancels;
	forbid(runs_for_nobody, (!cancelled && !is_over(ALICE)));
	skip
}

proctype question() {
	do
	:: d_step { held == held_running && asked; held = held_asking }
	:: d_step { held == held_running && asked; abandon(true) } /* there is no room */
	od
}

proctype expire() {
	do
	:: d_step { held == held_asking; abandon(true) }
#ifdef KEEPS_OUTCOME
	:: d_step { held == finished; skip }
#else
	:: d_step { held == finished; abandon(false) }
#endif
	od
}

proctype take_outcome() {
	do
	:: d_step {
		nempty(to_held);
		to_held ? outcome;
		if
		:: held == held_running -> held = delivered
		:: held == held_asking -> held = finished
		:: else -> forbid(unmatched, (held != abandoned))
		fi
	}
	od
}

inline server(i) {
	if
	:: d_step { !begun[i]; begun[i] = true; request[i] = waiting }
	:: d_step { is_out(i); end_request(i, broken, true) }           /* it dies */
	:: d_step { request[i] == sent; end_request(i, unrun, false) } /* 429 */
	:: d_step { request[i] == sent; end_request(i, unrun, true) }  /* it has lost the session */
	:: d_step {
		request[i] == sent;
		request[i] = running; runs[i]++; ran[i] = true; ran_here[i] = true;
		forbid(runs_twice, (runs[i] > 1))
	}
	:: d_step {
		request[i] == running;
#ifdef FORGETS_AT_REPLY
		known[i] = false;
#endif
		end_request(i, answer, false)
	}
#ifdef DISOWN_IS_REFUSAL
	:: d_step { request[i] == running; end_request(i, unrun, true) }
#endif
	/* A question with no mark is put to a caller who is waiting, and is the connection's only user. */
	:: d_step { ran_here[i] && is_out(1 - i) && !known[i]; forbid(asks_another, true) }
	fi
}

proctype outside() {
	do
	:: server(ALICE)
	:: server(BOB)
	:: d_step { request[ALICE] == sent; end_request(ALICE, stale_headers, false) }
	:: d_step { request[ALICE] == running; end_request(ALICE, needs_input, false) }
	:: d_step { request[ALICE] == running && !had_round; end_request(ALICE, deferred, false) }
	:: d_step { request[ALICE] == running; end_request(ALICE, task_started, false) }
	:: d_step { ran_here[ALICE] && is_out(ALICE); asked = true }

	:: d_step { call[ALICE] == relisting; resend(ALICE, second_try) }
	:: d_step { call[ALICE] == asking && !asked && !cancelled; runs[ALICE] = 0; resend(ALICE, next_round) }
	:: d_step { call[ALICE] == following && !cancelled; end_call(ALICE, answered) }
	:: d_step { call[ALICE] == following && !cancelled; end_call(ALICE, unknown) }
	:: d_step { call[ALICE] == following && !cancelled && !had_round; had_round = true }

#ifdef LEAVING_CANCELS_NOTHING
	:: d_step { held == held_running && begun[ALICE]; abandon(false) }
#else
	:: d_step { held == held_running && begun[ALICE]; abandon(true) }
#endif
	:: d_step { held == held_asking; held = held_running; asked = false }
	:: d_step { held == finished; held = delivered }

	:: d_step { held != idle; skip } /* it is always possible that nothing comes */
	od
}

init {
	atomic {
		run take_reply(ALICE); run take_submit(ALICE); run write(ALICE); run give_up(ALICE); run time_out(ALICE);
		run take_reply(BOB); run take_submit(BOB); run write(BOB); run give_up(BOB); run time_out(BOB);
		run relisted(); run input_failed(); run gave_up();
		run question(); run expire(); run take_outcome();
		run outside()
	}
}

ltl alices_call_ends { [] <> (!begun[ALICE] || is_over(ALICE)) }
ltl bobs_call_ends { [] <> (!begun[BOB] || is_over(BOB)) }
ltl held_call_ends { [] <> (!begun[ALICE] || held_is_over) }
