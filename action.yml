name: Set up rxe
description: Put rxe and rxe-daemon on the path of a Linux runner, and let `rxe lab` work there

inputs:
  version:
    description: The tag of a release, or nothing for the latest
    default: ""
  token:
    description: A token that can read that release
    default: ${{ github.token }}

runs:
  using: composite
  steps:
    - name: Install rxe
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.token }}
        REPOSITORY: ${{ github.action_repository || github.repository }}
        VERSION: ${{ inputs.version }}
      run: |
        mkdir -p "$RUNNER_TEMP/rxe"
        gh release download ${VERSION:+"$VERSION"} --repo "$REPOSITORY" \
          --pattern "rxe-*-$(uname -m)-linux.tar.gz" --output - |
          tar --extract --gzip --strip-components=1 --directory "$RUNNER_TEMP/rxe"
        echo "$RUNNER_TEMP/rxe/bin" >>"$GITHUB_PATH"

    # A self-hosted runner outlives the job, so its settings are left to its owner.
    - name: Allow user namespaces
      if: runner.environment == 'github-hosted'
      shell: bash
      run: |
        setting=kernel.apparmor_restrict_unprivileged_userns
        if [ "$(sysctl -n "$setting" 2>/dev/null)" = 1 ]; then sudo sysctl -w "$setting=0"; fi
