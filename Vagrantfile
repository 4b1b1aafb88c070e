# A machine with p4c and BMv2, from the P4 project's prebuilt packages.
#
#   vagrant up && vagrant ssh -c 'cd treadle && make run SWITCH=bmv2'
#
# `vagrant validate` accepts this file. It has not been booted.

Vagrant.configure("2") do |config|
  config.vm.box = "bento/ubuntu-24.04"
  config.vm.hostname = "treadle"

  # A copy, since a shared folder would mix this machine's .venv with the guest's.
  # `vagrant rsync` brings later edits over.
  config.vm.synced_folder ".", "/vagrant", disabled: true
  config.vm.synced_folder ".", "/home/vagrant/treadle", type: "rsync",
    rsync__exclude: [".venv/", "build/", "dist/", "__pycache__/"]

  %w[virtualbox libvirt].each do |name|
    config.vm.provider name do |machine|
      machine.cpus = 4
      machine.memory = 4096
    end
  end

  config.vm.provision "p4", type: "shell", inline: <<~'SHELL'
    set -euo pipefail
    export DEBIAN_FRONTEND=noninteractive
    apt-get update -qq
    apt-get install -y -qq ca-certificates curl make

    # The `latest` channel follows p4c's releases. The older one predates `for` loops.
    packages=https://download.opensuse.org/repositories/home:/p4lang:/latest/xUbuntu_24.04
    key=/etc/apt/keyrings/p4lang.asc
    install -d /etc/apt/keyrings
    curl -fsSL "$packages/Release.key" -o "$key"
    echo "deb [signed-by=$key] $packages/ /" >/etc/apt/sources.list.d/p4lang.list
    apt-get update -qq
    apt-get install -y -qq p4lang-p4c p4lang-bmv2

    # So that a lab in this machine needs no sudo.
    echo 'kernel.apparmor_restrict_unprivileged_userns = 0' >/etc/sysctl.d/90-treadle.conf
    sysctl -q -p /etc/sysctl.d/90-treadle.conf
  SHELL

  config.vm.provision "treadle", type: "shell", privileged: false, inline: <<~'SHELL'
    set -euo pipefail
    cd treadle
    make setup-dev
    .venv/bin/treadle doctor
  SHELL
end
