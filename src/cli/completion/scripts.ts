// Each script asks `kubectl-proxy_doctor __complete`, which answers in kubectl's plugin completion protocol: a
// candidate a line, with a tab before its description, then `:4` for "no file names" or `:0` for "file names".

const BASH = String.raw`# Completion of kubectl proxy-doctor for bash.
_kubectl_proxy_doctor() {
  local line word answer=() words=()
  # COMP_WORDS is also split at colons and equals signs, so split the line anew.
  line=@{COMP_LINE:0:COMP_POINT}
  read -ra words <<<"$line"
  [[ $line == *[[:space:]] ]] && words+=('')
  if [[ @{words[0]} != *kubectl-proxy_doctor ]]; then
    if [[ @{words[1]-} != proxy-doctor || @{#words[@]} -lt 3 ]]; then
      [[ -z $_kubectl_proxy_doctor_other ]] || "$_kubectl_proxy_doctor_other" "$@"
      return
    fi
    words=("@{words[@]:1}")
  fi
  while IFS= read -r line; do
    answer+=("$line")
  done < <(kubectl-proxy_doctor __complete "@{words[@]:1}" 2>/dev/null)
  COMPREPLY=()
  for word in "@{answer[@]}"; do
    case $word in
      :0) ;;
      :*) compopt +o default 2>/dev/null ;;
      *) COMPREPLY+=("@{word%%$'\t'*}") ;;
    esac
  done
  # bash replaces only what follows the last colon.
  word=@{words[@{#words[@]}-1]#-*=}
  if [[ $word == *:* && $COMP_WORDBREAKS == *:* ]]; then
    COMPREPLY=("@{COMPREPLY[@]#"@{word%:*}:"}")
  fi
  return 0
}

# Every other kubectl command goes on to the completion that it had.
if ! complete -p kubectl &>/dev/null && declare -F _completion_loader >/dev/null; then
  _completion_loader kubectl
fi
if [[ $(complete -p kubectl 2>/dev/null) =~ -F\ ([^ ]+) && @{BASH_REMATCH[1]} != _kubectl_proxy_doctor ]]; then
  _kubectl_proxy_doctor_other=@{BASH_REMATCH[1]}
fi
: "@{_kubectl_proxy_doctor_other=}"
complete -o default -F _kubectl_proxy_doctor kubectl kubectl-proxy_doctor
`;

const ZSH = String.raw`#compdef kubectl-proxy_doctor
# Completion of kubectl proxy-doctor for zsh.
_kubectl_proxy_doctor() {
  local line first=2
  local -a answer candidates
  if [[ $words[1] != *kubectl-proxy_doctor ]]; then
    if [[ $words[2] != proxy-doctor ]] || (( CURRENT < 3 )); then
      @{_kubectl_proxy_doctor_other:-_default} "$@"
      return
    fi
    first=3
  fi
  answer=("@{(@f)$(kubectl-proxy_doctor __complete "@{(@Q)words[first,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
  compset -P 1 '-*='
  if [[ $answer[-1] == :0 ]]; then
    _files
    return
  fi
  for line in "@{(@)answer[1,-2]}"; do
    line=@{line//:/\\:}
    candidates+=("@{line/$'\t'/:}")
  done
  _describe 'proxy-doctor' candidates
}

if [[ $funcstack[1] == _kubectl-proxy_doctor ]]; then
  # Loaded from fpath, in the middle of a completion.
  _kubectl_proxy_doctor "$@"
else
  (( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
  # Every other kubectl command goes on to the completion that it had.
  [[ $_comps[kubectl] == _kubectl_proxy_doctor ]] || typeset -g _kubectl_proxy_doctor_other=$_comps[kubectl]
  compdef _kubectl_proxy_doctor kubectl kubectl-proxy_doctor
fi
`;

const FISH = `# Completion of kubectl proxy-doctor for fish.
function __kubectl_proxy_doctor_applies
    set -l words (commandline -opc)
    test "$words[2]" = proxy-doctor
end

function __kubectl_proxy_doctor_complete --argument-names first
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -l flag (string match -r -- '^-[^=]*=' "$typed")
    set -e words[1..$first]
    for line in (kubectl-proxy_doctor __complete $words "$typed" 2>/dev/null)
        switch $line
            case :0
                printf '%s\\n' "$flag"(__fish_complete_path (string replace -r -- '^-[^=]*=' '' "$typed"))
            case ':*'
            case '*'
                printf '%s\\n' "$flag$line"
        end
    end
end

complete -c kubectl-proxy_doctor -f -a '(__kubectl_proxy_doctor_complete 1)'
complete -c kubectl -n __kubectl_proxy_doctor_applies -f -a '(__kubectl_proxy_doctor_complete 2)'
`;

const KUBECTL = `#!/bin/sh
# kubectl runs this file, from PATH, to complete "kubectl proxy-doctor".
exec kubectl-proxy_doctor __complete "$@"
`;

/** A template literal would expand the shell's own dollar and brace, so the scripts above spell them `@{`. */
const shell = (script: string): string => script.replaceAll('@{', '${');

export const COMPLETION_SCRIPTS = { bash: shell(BASH), zsh: shell(ZSH), fish: FISH, kubectl: KUBECTL };
