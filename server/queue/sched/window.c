/* server/queue/sched/window.c - finds out how many connections a site takes from one address.
 *
 * The window starts small, and is twice the connections that have opened. A refusal shrinks it to
 * the connections that are left, and that is the site's level. One more is tried now and then, ever
 * more rarely. If the last connection is refused too, the site is down: one probe at a time goes
 * there, and its failure stands for all the mail that was due by then. */
#include "server/queue/sched/model.h"

enum {
    FIRST_WINDOW = 4,
    FIRST_PROBE_GAP_MS = 5000,
    LAST_PROBE_GAP_MS = 60 * 60 * 1000,
    PROBE_GAP_FACTOR = 4,
    LEVELS_LIMIT = 10000, /* Of sites that have no mail just now. */
    LEVEL_MEMORY_MS = 7 * 24 * 60 * 60 * 1000,

    DOUBTS = 4, /* Refusals that may be chance; the waits after them are 0, 10, 40 and 160 ms. */
    FIRST_DOUBT_GAP_MS = 10,
    SECOND_CHANCE_MS = 250,
    SHARED_CHANCES = 2,  /* To learn whether other nodes have the site's connections. */
    CROWDED_CHANCES = 8, /* While they do, for the nodes to agree on a level. */
    FIRST_DOWN_GAP_MS = 1000,
    GRACE_PROBES = 4, /* As a multiple of the longest gap between them. */
    DOWN_MEMORY_MS = 60 * 1000,
};

static struct limiter *site_of(const struct path *path)
{
    return path->scopes[SCOPE_SITE].limiter;
}

static int64_t ceiling_of(const struct path *path)
{
    return site_of(path)->window.ceiling;
}

/* If each path held the whole site to its own ceiling, one with a higher one could shut it out. */
void window_note_ceiling(struct path *path)
{
    struct limiter *site = site_of(path);
    int64_t own = path->scopes[SCOPE_SITE].limits.connections;
    if (site->window.generation == path->generation && own <= site->window.ceiling)
        return;
    site->window.generation = path->generation;
    site->window.ceiling = own;
    waiters_wake(&site->waiters);
}

int64_t window_size(const struct path *path)
{
    const struct window *window = &site_of(path)->window;
    int64_t size = window->size;
    if (window->down_since_ms != 0)
        size = 1;
    else if (window->level == 0 && !window->shrunk)
        size = greater(size, path->first_window > 0 ? path->first_window : FIRST_WINDOW);
    return lesser(size, ceiling_of(path));
}

/* The first few connections need nobody's leave, so most mail never waits for other nodes. */
int64_t window_shared_limit(const struct scope *scope)
{
    const struct limiter *limiter = scope->limiter;
    if (limiter->window.level > 0)
        return lesser(limiter->window.size, limiter->window.ceiling);
    return limiter->leasing || limiter->slots >= FIRST_WINDOW ? limiter->window.ceiling : 0;
}

struct obstacle window_obstacle(struct path *path)
{
    struct limiter *site = site_of(path);
    struct window *window = &site->window;
    int64_t now_ms = path->zone->sched->now_ms, size = window_size(path);
    struct obstacle obstacle = { BOUND_WINDOW, &site->waiters, site, 0 };
    if (now_ms < window->next_dial_ms || (window->down_since_ms != 0 && site->slots > 0)) {
        obstacle.bound = window->down_since_ms != 0 ? BOUND_DOWN : BOUND_WINDOW;
        obstacle.until_ms = now_ms < window->next_dial_ms ? window->next_dial_ms : 0;
        return obstacle;
    }
    if ((int64_t)path->slot_count >= path->scopes[SCOPE_SITE].limits.connections)
        return (struct obstacle){ BOUND_CEILING, &site->waiters, site, 0 };
    bool may_probe = window->level > 0 && size == window->level && size < ceiling_of(path) &&
                     site->slots == window->established && site->closing == 0 &&
                     site->slots + site->elsewhere >= size;
    if (may_probe && now_ms >= window->probe_at_ms)
        size = ++window->size;
    if (site->slots < size)
        return (struct obstacle){ .bound = BOUND_NONE };
    if (size == ceiling_of(path))
        obstacle.bound = BOUND_CEILING;
    else if (window->level > 0)
        obstacle.bound = BOUND_LEVEL;
    obstacle.until_ms = may_probe && now_ms < window->probe_at_ms ? window->probe_at_ms : 0;
    return obstacle;
}

/* A site that has just been taking mail may only be pausing, so its mail waits a while first. */
bool window_speaks_for(const struct path *path, const struct sched_mail *mail)
{
    const struct window *window = &site_of(path)->window;
    const struct sched *sched = path->zone->sched;
    int64_t grace_ms = window->worked ? GRACE_PROBES * sched->settings.longest_probe_gap_ms : 0;
    return window->down_since_ms != 0 && window->failed_ms >= window->down_since_ms + grace_ms &&
           mail->due_ms <= window->failed_ms && sched->now_ms < window->next_dial_ms;
}

static void keep_level(struct sched *sched, struct window *window, int64_t level)
{
    sched->level_count -= window->level > 0;
    sched->level_count += level > 0;
    window->level = window->size = level;
    window->shrunk = false;
    window->probe_at_ms = sched->now_ms + window->probe_gap_ms;
}

static void find_level(struct sched *sched, struct limiter *site, int64_t level)
{
    keep_level(sched, &site->window, level);
    sched_emit(sched, (struct sched_action){ .kind = SCHED_LEVEL_FOUND,
                                             .name = site->key,
                                             .level = { level, site->window.probe_gap_ms } });
}

/* Nodes that are refused together each tell a level, and the lowest is the best guess. */
static bool is_news(const struct sched *sched, const struct window *window, int64_t level)
{
    if (level <= 0)
        return level == 0 && window->established == 0;
    return window->level == 0 || level < window->level ||
           sched->now_ms >= window->refused_ms + FIRST_PROBE_GAP_MS / 2;
}

void window_hear_level(struct sched *sched, const struct sched_event *event)
{
    struct limiter *site = limiter_hold_key(sched, event->level.limiter);
    if (site != NULL && site->kind == SCOPE_SITE &&
        is_news(sched, &site->window, event->level.level)) {
        site->window.probe_gap_ms =
            lesser(greater(event->level.probe_gap_ms, FIRST_PROBE_GAP_MS), LAST_PROBE_GAP_MS);
        keep_level(sched, &site->window, event->level.level);
        waiters_wake(&site->waiters);
    }
    limiter_release(sched, site);
}

int64_t window_needed_until_ms(const struct sched *sched, const struct window *window)
{
    if (window->level > 0 && sched->level_count <= LEVELS_LIMIT)
        return sched->now_ms + LEVEL_MEMORY_MS;
    return window->next_dial_ms != 0 ? window->next_dial_ms + DOWN_MEMORY_MS : 0;
}

void window_note_dial(struct slot *slot)
{
    struct limiter *site = site_of(slot->path);
    site->window.dialing++;
    slot->probes = site->window.level > 0 && site->slots + site->elsewhere > site->window.level;
}

void window_note_gone(struct slot *slot)
{
    struct window *window = &site_of(slot->path)->window;
    window->dialing -= slot->connection == SLOT_DIALING;
    window->established -= slot->connection == SLOT_OPEN;
    slot->connection = SLOT_FAILED;
}

void window_note_opened(struct slot *slot)
{
    struct sched *sched = slot->path->zone->sched;
    struct limiter *site = site_of(slot->path);
    struct window *window = &site->window;
    window_note_gone(slot);
    slot->connection = SLOT_OPEN;
    window->established++;
    if (window->down_since_ms != 0)
        window->down_since_ms = window->next_dial_ms = 0;
    window->worked = true;
    window->proven = greater(window->proven, window->established);
    if (window->doubts > 0 && window->dialing + window->established > window->doubted) {
        /* The site does refuse by chance, so its level may be chance too. */
        window->doubts = 0;
        window->probe_gap_ms = FIRST_PROBE_GAP_MS;
        window->probe_at_ms = sched->now_ms;
    }

    if (window->shrunk) {
        find_level(sched, site, window->size);
    } else if (window->level == 0) {
        window->size = greater(window->size, 2 * window->established);
    } else if (slot->probes && window->size > window->level) {
        window->probe_gap_ms = FIRST_PROBE_GAP_MS;
        find_level(sched, site, window->size);
        window->probe_at_ms = sched->now_ms;
    }
    waiters_wake(&site->waiters);
}

/* Connections that are still being opened count as accepted: a refusal comes sooner than they are
 * ready. The level is believed only once one of them is. */
static void shrink(struct sched *sched, struct limiter *site, bool probed, int64_t size)
{
    struct window *window = &site->window;
    window->refused_ms = sched->now_ms;
    window->proven = lesser(window->proven, size);
    window->doubts = 0;
    int64_t gap_ms =
        size < window->level ? 0 : window->probe_gap_ms * (probed ? PROBE_GAP_FACTOR : 1);
    window->probe_gap_ms = lesser(greater(gap_ms, FIRST_PROBE_GAP_MS), LAST_PROBE_GAP_MS);
    if (window->established > 0 || site->elsewhere > 0 || window->level > 0) {
        find_level(sched, site, window->level > 0 ? lesser(size, window->level) : size);
    } else {
        window->size = size;
        window->shrunk = true;
    }
}

/* What the refusals on the way down seemed to say about the level is forgotten. */
static void go_down(struct sched *sched, struct limiter *site)
{
    struct window *window = &site->window;
    window->probe_gap_ms = 0;
    if (window->level > 0)
        find_level(sched, site, 0);
    window->size = window->proven = window->doubts = 0;
    window->shrunk = false;
    if (window->down_since_ms == 0)
        window->down_since_ms = sched->now_ms;
    window->failed_ms = sched->now_ms;
    int64_t gap_ms = greater(FIRST_DOWN_GAP_MS, (sched->now_ms - window->down_since_ms) / 2);
    gap_ms = greater(lesser(gap_ms, sched->settings.longest_probe_gap_ms), 1);
    window->next_dial_ms = sched->now_ms + gap_ms;
    sched_emit(sched, (struct sched_action){
                          .kind = SCHED_SITE_DOWN, .name = site->key, .wait_ms = gap_ms });
}

/* A site that has held more connections than it has now may refuse one by chance. That is believed
 * only if it goes on refusing, without getting past that number in between. */
static bool is_doubted(const struct sched *sched, struct window *window, int64_t own)
{
    if (own >= window->proven || window->doubts >= DOUBTS)
        return false;
    if (window->doubts > 0)
        window->next_dial_ms = sched->now_ms + (FIRST_DOUBT_GAP_MS << 2 * (window->doubts - 1));
    window->doubted = window->doubts == 0 ? own : lesser(window->doubted, own);
    window->doubts++;
    return true;
}

bool window_note_refused(struct slot *slot, bool reached)
{
    struct sched *sched = slot->path->zone->sched;
    struct limiter *site = site_of(slot->path);
    struct window *window = &site->window;
    bool shared = sched->settings.shares_limits, knows_others = !shared || site->leasing;
    bool had_opened = slot->connection == SLOT_OPEN;
    window_note_gone(slot);
    waiters_wake(&site->waiters);
    site->leasing |= shared;

    int64_t own = window->dialing + window->established;
    if (reached && !had_opened && site->elsewhere == 0 && is_doubted(sched, window, own))
        return true;

    /* A site may still be counting a connection that was closed a moment ago. */
    int64_t more = site->elsewhere > 0 ? CROWDED_CHANCES : shared ? SHARED_CHANCES : 0;
    int64_t chances = reached ? window->worked + more : 0;
    if (own == 0 && (window->down_since_ms != 0 || ++window->lone_refusals > chances)) {
        /* A site that answers is not down. Each probe would open, and call the backlog back. */
        if (!had_opened)
            go_down(sched, site);
        return false;
    }
    /* Other nodes lease more than they get open, so the level may fall only after several tries. */
    if (own == 0 || !knows_others || site->elsewhere > 0)
        window->next_dial_ms = sched->now_ms + SECOND_CHANCE_MS;
    if (knows_others && own + site->elsewhere > 0)
        shrink(sched, site, slot->probes, own + site->elsewhere);
    return true;
}
