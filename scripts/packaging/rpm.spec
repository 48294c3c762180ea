# scripts/lib/packages.sh fills the build root, and defines shim_version, shim_summary and packaging.
Name: iptables-shim
Version: %{shim_version}
Release: 1
Summary: %{shim_summary}
License: LicenseRef-not-yet-chosen
AutoReqProv: no
Requires(preun): coreutils
Requires(postun): coreutils

%description
%include %{packaging}/description

%preun -f %{packaging}/before-removal

%postun -f %{packaging}/after-removal

%files
%defattr(-,root,root,-)
/usr/lib/tmpfiles.d/*
/usr/sbin/*
/usr/share/bash-completion/completions/*
/usr/share/doc/iptables-shim
/usr/share/fish/vendor_completions.d/*
/usr/share/man/man1/*
/usr/share/zsh/site-functions/*
