# frozen_string_literal: true

module Unstale
  module Inputs
    # Files that a render reads, lists or tests for, and that may change without a deploy.
    module Files
      METHODS = {
        IO => %i[read binread readlines foreach],
        File => %i[open new exist? file? size mtime stat],
        FileTest => %i[exist? file? size],
        Dir => %i[glob [] entries children each_child]
      }.freeze
      SYSTEM = %r{\A/(?:dev|etc|proc|sys|usr/share/zoneinfo)/}
      # These read on behalf of their caller.
      HELPERS = %r{/(?:pathname|psych|json/common|csv|tempfile|tmpdir|configuration_file)\.rb\z}
      # These load code, templates, translations and the manifests of assets, which come with a deploy.
      LOADERS = %r{/(?:rubygems|bundler)/|/(?:lib|vendor_ruby)/(?:
        action_(?:view|dispatch|controller)|active_(?:support|record)|rails|rack|zeitwerk|bootsnap|i18n|tzinfo
        |sprockets|propshaft|importmap|(?:web|shaka)packer|vite_ruby|inertia_rails|react_on_rails|execjs
      )\b}x

      def self.install
        METHODS.each do |owner, names|
          owner.singleton_class.prepend(Module.new { names.each { |name| Files.wrap(self, name) } })
        end
      end

      def self.wrap(hooks, name)
        hooks.define_method(name) do |*args, &block|
          render = Renders.current
          Renders.guarded { Files.note(render, name, *args) } if render && !render.doubts?("file")
          super(*args, &block)
        end
        hooks.send(:ruby2_keywords, name)
      end

      def self.note(render, method, file = nil, mode = nil, *)
        return if file.is_a?(Integer) || (%i[open new].include?(method) && only_writes?(mode))

        frames = Callers.through(HELPERS)
        return if LOADERS.match?(Callers.library(frames)) || [file].flatten.all? { |path| fixed?(path) }

        # The file's name may hold a token from the request, so the detail names the code instead.
        render.doubt("file", "#{method} in #{File.basename(frames.last&.path.to_s)}")
      end

      def self.only_writes?(mode)
        mode.is_a?(Integer) ? mode.anybits?(File::WRONLY) : mode.to_s.match?(/\A[wa][^+]*\z/)
      end

      def self.fixed?(file)
        path = File.expand_path(file).scrub
        SYSTEM.match?(path) || Release.include?(path) || Gem.path.any? { |gems| path.start_with?("#{gems}/") }
      end
    end
  end
end
