#include "server/lua/pattern_cost.h"

#include <ctype.h>
#include <string.h>

enum {
    STEPS_BETWEEN_CALLS = 4096,
    MOST_GROUPS = 32, /* Lua refuses a pattern with more, */
    DEEPEST = 200,    /* or one that recurses further. */
    BYTES_COMPARED_A_STEP = 32,
};

#define NO_MATCH SIZE_MAX
#define STILL_OPEN SIZE_MAX

struct rehearsal {
    struct span text;
    struct group {
        size_t start, end;
        bool is_position; /* "()", to which no back-reference matches. */
    } groups[MOST_GROUPS];
    size_t group_count;
    bool malformed;
    size_t steps;
    void (*busy)(void *arg);
    void *arg;
};

static void spend(struct rehearsal *rehearsal, size_t steps)
{
    rehearsal->steps += steps;
    if (rehearsal->steps < STEPS_BETWEEN_CALLS)
        return;
    rehearsal->steps = 0;
    rehearsal->busy(rehearsal->arg);
}

static size_t give_up(struct rehearsal *rehearsal)
{
    rehearsal->malformed = true;
    return 0; /* As a match, so that nothing more is tried. */
}

/* For what follows a '%'. */
static bool escape_has(unsigned char escape, unsigned char byte)
{
    static const char letters[] = "acdglpsuwx";
    static int (*const tests[])(int) = { isalpha, iscntrl, isdigit, isgraph, islower,
                                         ispunct, isspace, isupper, isalnum, isxdigit };
    const char *letter = memchr(letters, tolower(escape), sizeof letters - 1);
    if (letter == NULL)
        return escape == byte;
    return (tests[letter - letters](byte) != 0) == (islower(escape) != 0);
}

static bool set_has(struct span set, unsigned char byte)
{
    bool negated = set.ptr[0] == '^';
    const unsigned char *items = (const unsigned char *)set.ptr;
    bool found = false;
    for (size_t i = negated; i < set.len && !found; i++) {
        if (items[i] == '%') {
            found = escape_has(items[++i], byte);
        } else if (i + 2 < set.len && items[i + 1] == '-') {
            found = byte >= items[i] && byte <= items[i + 2];
            i += 2;
        } else {
            found = items[i] == byte;
        }
    }
    return found != negated;
}

/* The character, escape or set that opens the pattern. Empty if that is unfinished. */
static struct span first_class(struct span pattern)
{
    size_t len = pattern.ptr[0] == '%' ? 2 : 1;
    if (pattern.ptr[0] == '[') {
        len += pattern.len > 1 && pattern.ptr[1] == '^';
        for (size_t first = len; len < pattern.len && (len == first || pattern.ptr[len] != ']');)
            len += pattern.ptr[len] == '%' ? 2 : 1;
        len++;
    }
    return span_head(pattern, len <= pattern.len ? len : 0);
}

static bool class_has(struct rehearsal *rehearsal, struct span class, char byte)
{
    spend(rehearsal, class.len);
    if (class.ptr[0] == '[')
        return set_has((struct span){ class.ptr + 1, class.len - 2 }, (unsigned char)byte);
    if (class.ptr[0] == '%')
        return escape_has((unsigned char)class.ptr[1], (unsigned char)byte);
    return class.ptr[0] == '.' || class.ptr[0] == byte;
}

static bool class_is_at(struct rehearsal *rehearsal, struct span class, size_t at)
{
    return at < rehearsal->text.len && class_has(rehearsal, class, rehearsal->text.ptr[at]);
}

/* Each match_ function returns where its match ends, or NO_MATCH. */
static size_t match_literal(struct rehearsal *rehearsal, size_t at, struct span literal)
{
    struct span here = span_head(span_skip(rehearsal->text, at), literal.len);
    spend(rehearsal, 1 + literal.len / BYTES_COMPARED_A_STEP);
    return span_equal(here, literal) ? at + literal.len : NO_MATCH;
}

static size_t match_balanced(struct rehearsal *rehearsal, size_t at, char opener, char closer)
{
    struct span text = rehearsal->text;
    if (at == text.len || text.ptr[at] != opener)
        return NO_MATCH;
    for (size_t open = 1; ++at < text.len; spend(rehearsal, 1)) {
        if (text.ptr[at] != closer)
            open += text.ptr[at] == opener;
        else if (--open == 0)
            return at + 1;
    }
    return NO_MATCH;
}

/* %b, %f or a back-reference, which it takes off *pattern. */
static size_t match_special(struct rehearsal *rehearsal, size_t at, struct span *pattern)
{
    struct span text = rehearsal->text;
    char kind = pattern->ptr[1];
    struct span rest = *pattern = span_skip(*pattern, 2);
    if (kind == 'b' && rest.len >= 2) {
        *pattern = span_skip(rest, 2);
        return match_balanced(rehearsal, at, rest.ptr[0], rest.ptr[1]);
    }
    if (kind == 'f' && span_starts(rest, "[") && first_class(rest).len > 0) {
        struct span set = first_class(rest);
        *pattern = span_skip(rest, set.len);
        bool before = class_has(rehearsal, set, *(at > 0 ? &text.ptr[at - 1] : ""));
        bool after = class_has(rehearsal, set, *(at < text.len ? &text.ptr[at] : ""));
        return after && !before ? at : NO_MATCH;
    }
    size_t number = (size_t)(kind - '1');
    if (number >= rehearsal->group_count || !isdigit((unsigned char)kind) ||
        rehearsal->groups[number].end == STILL_OPEN)
        return give_up(rehearsal);
    struct group group = rehearsal->groups[number];
    if (group.is_position)
        return NO_MATCH;
    return match_literal(rehearsal, at, span_skip(span_head(text, group.end), group.start));
}

static size_t match_from(struct rehearsal *rehearsal, size_t at, struct span pattern, int depth);

static size_t match_bracket(struct rehearsal *rehearsal, size_t at, struct span pattern, int depth)
{
    size_t count = rehearsal->group_count;
    size_t number = count;
    if (pattern.ptr[0] == '(') {
        if (count == MOST_GROUPS)
            return give_up(rehearsal);
        rehearsal->groups[rehearsal->group_count++] =
            (struct group){ at, STILL_OPEN, span_starts(pattern, "()") };
    } else {
        do {
            if (number-- == 0)
                return give_up(rehearsal);
        } while (rehearsal->groups[number].end != STILL_OPEN);
        rehearsal->groups[number].end = at;
    }
    size_t end = match_from(rehearsal, at, span_skip(pattern, 1), depth + 1);
    rehearsal->group_count = count;
    rehearsal->groups[number].end = STILL_OPEN;
    return end;
}

/* The class is known to match at least once. */
static size_t match_repeated(struct rehearsal *rehearsal, size_t at, struct span class,
                             struct span pattern, int depth)
{
    char kind = pattern.ptr[0];
    struct span rest = span_skip(pattern, 1);
    size_t end;
    if (kind == '-') {
        while ((end = match_from(rehearsal, at, rest, depth + 1)) == NO_MATCH &&
               class_is_at(rehearsal, class, at))
            at++;
        return end;
    }
    size_t count = 1;
    while (kind != '?' && class_is_at(rehearsal, class, at + count))
        count++;
    while ((end = match_from(rehearsal, at + count, rest, depth + 1)) == NO_MATCH &&
           count > (kind == '+'))
        count--;
    return end;
}

static bool opens_with_one_of(struct span text, const char *bytes)
{
    return text.len > 0 && text.ptr[0] != '\0' && strchr(bytes, text.ptr[0]) != NULL;
}

static size_t match_from(struct rehearsal *rehearsal, size_t at, struct span pattern, int depth)
{
    if (depth > 2 * DEEPEST)
        return give_up(rehearsal);
    while (pattern.len > 0 && at != NO_MATCH && !rehearsal->malformed) {
        spend(rehearsal, 1);
        if (opens_with_one_of(pattern, "()"))
            return match_bracket(rehearsal, at, pattern, depth);
        if (span_equal(pattern, SPAN("$")))
            return at == rehearsal->text.len ? at : NO_MATCH;
        if (pattern.ptr[0] == '%' && opens_with_one_of(span_skip(pattern, 1), "bf0123456789")) {
            at = match_special(rehearsal, at, &pattern);
            continue;
        }
        struct span class = first_class(pattern);
        if (class.len == 0)
            return give_up(rehearsal);
        pattern = span_skip(pattern, class.len);
        bool here = class_is_at(rehearsal, class, at);
        if (here && opens_with_one_of(pattern, "*+-?"))
            return match_repeated(rehearsal, at, class, pattern, depth);
        if (opens_with_one_of(pattern, "*-?"))
            pattern = span_skip(pattern, 1);
        else
            at = here ? at + 1 : NO_MATCH;
    }
    return at;
}

size_t pattern_rehearse(struct span text, struct span pattern, enum pattern_use use,
                        void (*busy)(void *arg), void *arg)
{
    struct rehearsal rehearsal = { .text = text, .busy = busy, .arg = arg };
    bool anchored = (use == PATTERN_FIRST || use == PATTERN_REPLACED) && span_starts(pattern, "^");
    pattern = span_skip(pattern, anchored);
    size_t matches = 0;
    size_t last_end = NO_MATCH;
    for (size_t at = 0; at <= text.len && !rehearsal.malformed;) {
        size_t end = use == PATTERN_PLAIN ? match_literal(&rehearsal, at, pattern)
                                          : match_from(&rehearsal, at, pattern, 0);
        bool found = end != NO_MATCH && end != last_end;
        matches += found;
        if (anchored || (found && (use == PATTERN_PLAIN || use == PATTERN_FIRST)))
            break;
        at = found ? last_end = end : at + 1;
    }
    return matches;
}
