# shellcheck shell=bash
# Completion for bash.

_gradcheck() {
  local program=${COMP_WORDS[0]} word=${COMP_WORDS[COMP_CWORD]} choices=
  case ${COMP_WORDS[COMP_CWORD - 1]} in
    --target) choices="builtin tfjs tfjs-wasm torch jax tensorflow mlx numpy: plugin: exec:" ;;
    --dtype | --mode | --order | --device)
      choices=$("$program" check --help | sed -nE "s/^ *${COMP_WORDS[COMP_CWORD - 1]} +([^ ]+).*/\1/p" | tr '|' ' ')
      ;;
    --ways) choices="forward vmap compile autocast all" ;;
    --format) choices="text json html junit github" ;;
    --skip) choices="empty scalar long ties zeros extreme repeats broadcast bad_index graph layout ones unused twice interleaved alias forward vmap compile autocast" ;;
    --op | ops) choices=$("$program" ops 2>/dev/null | sed -E 's/^\S+ +//; s/\(.*//') ;;
  esac
  if ((COMP_CWORD == 1)); then
    choices="check eval fuzz shrink repro ops watch audit merge --help --version"
  elif [[ $word == -* ]]; then
    choices=$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null | grep -oE -- '--[a-z][a-z-]*' | sort -u)
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _gradcheck gradcheck
