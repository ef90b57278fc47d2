/* help.h: the help, from the tables of commands and flags. */
#pragma once
#include "cli/commands/commands.h"

void help_print_commands(FILE *out);
void help_print_flags(const command *c, FILE *out);
