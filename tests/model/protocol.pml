/* Claiming, waking and dying, as src/lease/{schedule,claim,snapshot,lease}.c do them, for one GPU.
 *
 * Each process asks once, holds the GPU and releases it. The rules are reduced to "the lowest number
 * goes first". Each system call on shared state is a step of its own.
 *
 * Up to FAULTS of these happen, at any step: a death, giving up on the board's lock (its holder may
 * be frozen), and a wipe of the state folder, one file at a time.
 *
 * No double grant: never two live holders.
 * No lost wake-up: every live process is served. Without a fault bells alone see to that, and each
 * fault costs at most one round of the waiters' timers.
 *
 * -DNO_CONFIRM, -DNO_MARKS and -DNO_RING each remove a step, and must make the check fail. */

#ifndef N
#define N 2
#endif
#ifndef FAULTS
#define FAULTS 2
#endif
#define NOBODY N
#define BIT(p) (1 << (p))
#define ME BIT(me)
#define EVERYONE (BIT(N) - 1)

/* A record's file. MOVING: renamed between the queue and held/, but not yet rewritten. */
mtype = { ABSENT, WAITING, MOVING_IN, HELD, MOVING_OUT };
mtype record[N] = ABSENT;

/* A bit for each process. Marks are on the folder's parent, so a wipe leaves them. */
byte alive = EVERYONE, done, holding, marks, tickets, bells, rung;
byte stale;        /* has descriptors of a deleted folder, in which nothing can be made */
byte old_board;    /* has a deleted board open */
byte lock = NOBODY;
byte faults;
byte timer_rounds;
byte asleep, dying;

#define IN_HELD(p) (record[p] == HELD || record[p] == MOVING_IN || record[p] == MOVING_OUT)
#define FIRST_OTHER (me == 0 -> 1 : 0)
#define NEXT_OTHER (i + 1 == me -> i + 2 : i + 1)
#define SEES_FOLDER (!(stale & ME))
#define SEES_BOARD (!((stale | old_board) & ME))

/* board_open: the tickets are read once, under the lock or after giving up on it. */
inline open_board()
{
    atomic {
        if
        :: lock == NOBODY -> lock = me
        :: lock != NOBODY && faults < FAULTS -> faults++
        fi;
        old_board = old_board & ~ME
    };
    queue = (SEES_BOARD -> tickets : 0)
}

inline close_board()
{
    atomic { lock = (lock == me -> NOBODY : lock); queue = 0; busy = false }
}

/* board_remove writes only under the lock. */
inline remove_ticket(p)
{
    tickets = (lock == me && SEES_BOARD -> tickets & ~BIT(p) : tickets)
}

inline find_unrecorded()
{
#ifndef NO_MARKS
    busy = busy || (marks & ~known & ~ME)
#else
    skip
#endif
}

/* survey_load: reads held/ one file at a time, sweeps the dead, and then asks about marks. */
inline load_leases()
{
    do
    :: atomic {
            i < N ->
            if
            :: SEES_FOLDER && IN_HELD(i) && !(alive & BIT(i)) -> record[i] = ABSENT
            :: SEES_FOLDER && record[i] == HELD && (alive & BIT(i)) ->
                known = known | BIT(i);
                busy = true
            :: else
            fi;
            i = NEXT_OTHER
        }
    :: atomic { i >= N -> i = FIRST_OTHER; find_unrecorded(); known = 0; break }
    od
}

/* survey_decide: `first` becomes the waiter that the rules would start, if any. */
inline decide(self)
{
    do
    :: atomic {
            i < N ->
            if
            :: !(queue & BIT(i))
            :: (queue & BIT(i)) && SEES_FOLDER && record[i] == WAITING && (alive & BIT(i)) ->
                first = (i < first -> i : first)
            :: else ->
                record[i] = (SEES_FOLDER && record[i] == WAITING -> ABSENT : record[i]);
                remove_ticket(i)
            fi;
            i = NEXT_OTHER
        }
    :: atomic {
            i >= N ->
            i = FIRST_OTHER;
            first = (busy -> NOBODY : (self < first -> self : first));
            queue = queue & ME;
            busy = false;
            break
        }
    od
}

/* survey_confirm: a rival that has died counts too, and one that is not yet written does not. */
inline confirm()
{
#ifndef NO_CONFIRM
    busy = !SEES_FOLDER || !IN_HELD(me);
    do
    :: atomic { i < N -> busy = busy || SEES_FOLDER && record[i] == HELD; i = NEXT_OTHER }
    :: atomic { i >= N -> i = FIRST_OTHER; find_unrecorded(); break }
    od
#else
    skip
#endif
}

/* lease_claim. Leaves `busy` false if the GPU is now held. */
inline claim()
{
    atomic {
        busy = !SEES_FOLDER || is_queued && record[me] == ABSENT;
        record[me] = (busy -> record[me] : MOVING_IN)
    };
    if
    :: !busy ->
        record[me] = (record[me] == ABSENT -> ABSENT : HELD);
        marks = marks | ME;
        confirm()
    :: else
    fi;
    if
    :: busy -> /* withdraw */
        marks = marks & ~ME;
        atomic {
            is_queued = is_queued && SEES_FOLDER && record[me] != ABSENT;
            record[me] = (is_queued -> MOVING_OUT : ABSENT)
        };
        record[me] = (record[me] == ABSENT -> ABSENT : WAITING)
    :: else
    fi
}

/* lease_enqueue: the ticket, then the record, then the bell. */
inline enqueue()
{
    tickets = (SEES_BOARD && !(queue & ME) -> tickets | ME : tickets);
    atomic { record[me] = (SEES_FOLDER -> WAITING : record[me]); is_queued = SEES_FOLDER };
    bells = (SEES_FOLDER -> bells | ME : bells)
}

inline ring()
{
    atomic {
#ifndef NO_RING
        rung = (first != NOBODY && SEES_FOLDER -> rung | bells & BIT(first) : rung);
#endif
        first = NOBODY
    }
}

inline ask()
{
    do
    :: atomic { /* look_again and folder_open */
            is_queued = is_queued && record[me] != ABSENT;
            stale = stale & ~ME
        };
        open_board();
        load_leases();
        decide(me);
        if
        :: first == me ->
            claim();
            if
            :: !busy ->
                atomic { assert(!holding); holding = ME; remove_ticket(me) };
                close_board();
                break
            :: else -> first = NOBODY; close_board() /* LOST_RACE: look again */
            fi
        :: else ->
            enqueue();
            close_board();
            ring();
            asleep = asleep | ME;
            atomic { rung & ME -> rung = rung & ~ME; asleep = asleep & ~ME }
        fi
    od;
    atomic { bells = bells & ~ME; rung = rung & ~ME; first = NOBODY; is_queued = false }
}

inline hold_and_release()
{
    if
    :: atomic { record[me] == ABSENT -> stale = stale & ~ME; record[me] = HELD } /* lease_tend */
    :: skip
    fi;
    atomic { holding = holding & ~ME; stale = stale & ~ME };
    marks = marks & ~ME;
    record[me] = ABSENT;
    open_board(); /* lease_wake_next */
    remove_ticket(me);
    load_leases();
    decide(NOBODY);
    close_board();
    ring()
}

/* To spare states, nobody else moves between a death and the dead one's last step. */
#define NOBODY_ELSE_DIES provided (!(dying & ~BIT(_pid - 1)))

proctype Participant(byte me) NOBODY_ELSE_DIES
{
    byte i = FIRST_OTHER, queue, known, first = NOBODY;
    bool busy, is_queued;
    {
        ask();
        hold_and_release();
        done = done | ME
    } unless {
        /* The kernel drops a dead process's locks, and leaves its files. */
        atomic {
            dying & ME -> dying = 0;
            alive = alive & ~ME;
            holding = holding & ~ME;
            marks = marks & ~ME;
            lock = (lock == me -> NOBODY : lock);
            asleep = asleep & ~ME;
            rung = rung & ~ME;
            bells = bells & ~ME;
            i = 0; queue = 0; known = 0; first = 0; busy = false; is_queued = false
        }
    }
}

proctype Killer(byte p) NOBODY_ELSE_DIES
{
end:
    atomic { faults < FAULTS && !(done & BIT(p)) -> faults++; dying = BIT(p) }
}

/* rm -r: the folder itself goes only if nobody has put anything back meanwhile. */
bool wiping;
proctype Wiper() NOBODY_ELSE_DIES
{
    byte p;
end:
    atomic {
        faults < FAULTS -> faults++;
        wiping = true;
        tickets = 0;
        lock = NOBODY;
        old_board = EVERYONE
    };
    do
    :: atomic { p < N -> record[p] = ABSENT; bells = bells & ~BIT(p); p++ }
    :: atomic {
            p == N -> stale = EVERYONE;
            for (p : 0 .. N - 1) {
                stale = (record[p] != ABSENT || tickets || bells -> 0 : stale)
            };
            wiping = false;
            break
        }
    od
}

/* Timers fire only when everyone who is left sleeps unrung. */
proctype Clock() NOBODY_ELSE_DIES
{
end:
    do
    :: atomic {
            asleep && asleep == (alive & ~done) && !(asleep & rung) && !wiping ->
            assert(timer_rounds < faults);
            timer_rounds++;
            rung = asleep
        }
    od
}

init
{
    byte p;
    atomic {
        for (p : 0 .. N - 1) {
            run Participant(p) /* first, so that its _pid is p + 1 */
        };
        for (p : 0 .. N - 1) {
            run Killer(p)
        };
        run Wiper();
        run Clock()
    }
}
