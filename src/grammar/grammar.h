/* grammar.h: a grammar, compiled from GBNF to routines of small instructions over bytes and tokens.
 *
 * No routine calls itself before it has read something, and every instruction that can be reached
 * has a way to the end. So whatever has been matched so far can be completed, unless a guard on
 * a count bars the way: whoever writes those answers for them. */
#pragma once
#include "base/error.h"
#include "tokenizer/tokenizer.h"

enum {
    GRAMMAR_MAX_BYTES = 4 << 20,
    GRAMMAR_MAX_DEPTH = 256, /* of parentheses */
    GRAMMAR_MAX_INSTRUCTIONS = 8 << 20,
    GRAMMAR_MAX_REPEATS = 1000000000,
};

#define GRAMMAR_UNBOUNDED UINT32_MAX

/* Each goes on at `next`. A routine has one register, which starts at 0. */
typedef enum {
    GRAMMAR_FAIL,
    GRAMMAR_ACCEPT,
    GRAMMAR_RETURN,
    GRAMMAR_JUMP,
    GRAMMAR_FORK,      /* also goes on at `operand` */
    GRAMMAR_BYTE,      /* from `low` to `high` */
    GRAMMAR_TOKEN,     /* in one of the token ranges [low, high) */
    GRAMMAR_NOT_TOKEN, /* in none of them */
    GRAMMAR_CALL,      /* the routine `operand` */
    GRAMMAR_REPEAT,    /* calls it from `low` to `high` times, counting in the register */
    GRAMMAR_SET,       /* a jump; at `operand` is a path through as few members as will do */
    GRAMMAR_MARK,      /* sets the register's bits `high`:`low`, if fewer than `operand` are set */
    GRAMMAR_AT_LEAST,  /* `operand` of those bits must be set */
    GRAMMAR_FEWER,     /* fewer than `operand` may be */
    GRAMMAR_CLEAR,     /* the register */
    GRAMMAR_WITHIN,    /* the register must be from `low` to `high` */
    GRAMMAR_NEXT,      /* goes on in the routine `operand` instead, and counts, up to `high` */
} grammar_op;

typedef struct {
    grammar_op op;
    uint32_t next;
    uint32_t operand;
    uint32_t low, high;
} grammar_instruction;

/* Where the shared instructions are. */
enum { GRAMMAR_AT_ACCEPT, GRAMMAR_AT_FAIL, GRAMMAR_AT_RETURN, GRAMMAR_AT_START };

typedef struct {
    uint32_t entry;
    uint32_t rank; /* below that of every routine that it can call before it reads */
    bool is_nullable;
    str name; /* of the rule that it is, or is part of; only while it is compiled */
} grammar_routine;

typedef struct {
    uint32_t first, last;
} grammar_token_range;

typedef struct {
    grammar_instruction *code;
    size_t n_instructions;
    grammar_routine *routines;
    size_t n_routines;
    grammar_token_range *token_ranges;
} grammar;

/* What the grammar will be matched against. Branches that it cannot spell are dropped. */
typedef struct {
    const tokenizer *tok;
    bool has_byte[256];
} grammar_alphabet;

/* Linear in the text. Without an alphabet the grammar can only be checked, and any token literal
 * passes. Every fault in the text, a passed limit too, is ERROR_INPUT. */
MUST_USE error_code grammar_compile(str text, const grammar_alphabet *alphabet, grammar *out,
                                    error_info *err);
void grammar_free(grammar *g); /* accepts {0} */
